package data

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/gif"  // a format of DecodeImage
	_ "image/jpeg" // for programs that count on this package to register it
	_ "image/png"  // a format of DecodeImage
	"io"
	"slices"
	"sync"

	_ "golang.org/x/image/bmp"  // another
	_ "golang.org/x/image/tiff" // another
	_ "golang.org/x/image/webp" // another

	"github.com/spoolml/spool/internal/cpu/jpeg"
	"github.com/spoolml/spool/tensor"
)

const (
	maxImagePixels = 1 << 28 // above a telephone's 200 million
	maxImageFile   = 1<<31 - 1
)

func checkPixels(height, width int) error {
	switch {
	case width < 1 || height < 1:
		return fmt.Errorf("the image has %d×%d pixels", width, height)
	case width > maxImagePixels/height:
		return fmt.Errorf("the image has %d×%d pixels, past the limit of %d", width, height, maxImagePixels)
	}
	return nil
}

// DecodeImage reads a JPEG, PNG, WebP, BMP, TIFF, GIF, PPM, PGM or PBM file, or one
// of any other format registered with package image, as [FromImage] gives it. Of
// several frames it takes the first. One of more than 2²⁸ pixels (16384²) is refused
// from its header. EXIF orientation is ignored, except in TIFF, as in torchvision.
func DecodeImage(r io.Reader) (*tensor.Tensor, error) {
	return withContent(r, func(file []byte) (*tensor.Tensor, error) {
		if bytes.HasPrefix(file, []byte(jpeg.Magic)) {
			planes, height, width, err := jpeg.Decode(file, checkPixels)
			if err != nil {
				return nil, err
			}
			return tensor.Wrap(planes, 3, height, width), nil
		}
		img, err := decodeOther(file, false)
		if err != nil {
			return nil, err
		}
		return FromImage(img), nil
	})
}

// DecodeMask reads an image of class numbers as int64 [height, width]: the indices of
// one with a palette, or the levels of a grey one, of up to 16 bits. Colours, and
// the formats that blur them, are an error.
func DecodeMask(r io.Reader) (*tensor.Tensor, error) {
	return withContent(r, func(file []byte) (*tensor.Tensor, error) {
		if bytes.HasPrefix(file, []byte(jpeg.Magic)) {
			return nil, errors.New("a JPEG image cannot hold class numbers exactly: save masks as PNG")
		}
		img, err := decodeOther(file, true)
		if err != nil {
			return nil, err
		}
		step := 1 // Go stretches a grey PNG of fewer than 8 bits
		if bytes.HasPrefix(file, []byte("\x89PNG")) && file[24] < 8 && file[25] == 0 {
			step = 255 / (1<<file[24] - 1)
		}
		box := img.Bounds()
		classes := make([]int64, 0, box.Dx()*box.Dy())
		for y := box.Min.Y; y < box.Max.Y; y++ {
			for x := box.Min.X; x < box.Max.X; x++ {
				r, g, b := levels(img, x, y)
				if r != g || g != b {
					return nil, fmt.Errorf("the mask has the colour (%d, %d, %d) at (%d, %d), and no class number: save it as grey, or with a palette", r, g, b, x, y)
				}
				classes = append(classes, int64(r/step))
			}
		}
		return tensor.Wrap(classes, box.Dy(), box.Dx()), nil
	})
}

// levels returns a pixel's numbers as its file has them.
func levels(img image.Image, x, y int) (r, g, b int) {
	switch img := img.(type) {
	case *image.Paletted:
		r = int(img.ColorIndexAt(x, y))
	case *image.Gray:
		r = int(img.GrayAt(x, y).Y)
	case *image.Gray16:
		r = int(img.Gray16At(x, y).Y)
	case *image.NRGBA64, *image.RGBA64:
		c := color.NRGBA64Model.Convert(img.At(x, y)).(color.NRGBA64)
		return int(c.R), int(c.G), int(c.B)
	default:
		r, g, b := straight(img.At(x, y))
		return int(r), int(g), int(b)
	}
	return r, r, r
}

var fileBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// withContent lends decode all of an image file, once its start is seen to be one.
func withContent(r io.Reader, decode func(file []byte) (*tensor.Tensor, error)) (*tensor.Tensor, error) {
	content := bufio.NewReader(r)
	if err := impostor(content); err != nil {
		return nil, err
	}
	if head, _ := content.Peek(64); !isImage(head) {
		if len(head) >= 12 && string(head[4:8]) == "ftyp" {
			return nil, fmt.Errorf("this is a HEIC or AVIF image, or a video (%q), which is not supported: convert it to JPEG or PNG", head[8:12])
		}
		return nil, fmt.Errorf("this is not a PNG or JPEG image, nor one of another known format: it starts with %q", head[:min(len(head), 12)])
	}
	file := fileBuffers.Get().(*bytes.Buffer)
	defer fileBuffers.Put(file)
	file.Reset()
	if n, err := file.ReadFrom(io.LimitReader(content, maxImageFile)); err != nil {
		return nil, err
	} else if n == maxImageFile {
		return nil, errors.New("the image file is past the limit of 2 GiB")
	}
	return decode(file.Bytes())
}

// isImage reports whether a file that starts with head is of a known format.
func isImage(head []byte) bool {
	if bytes.HasPrefix(head, []byte(jpeg.Magic)) || isNetpbm(head) {
		return true
	}
	_, _, err := image.DecodeConfig(bytes.NewReader(head))
	return !errors.Is(err, image.ErrFormat)
}

func damagedImage(format string, cause error) error {
	return fmt.Errorf("the %s image is truncated or damaged, or of a kind that is not supported: %w", format, cause)
}

// decodeOther reads any format but JPEG, and mends what Go's decoders do otherwise
// than Pillow. With raw it keeps a Netpbm image's own scale.
func decodeOther(file []byte, raw bool) (image.Image, error) {
	if isNetpbm(file) {
		return decodeNetpbm(file, raw)
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(file))
	if err != nil {
		return nil, damagedImage(format, err)
	}
	if err := checkPixels(config.Height, config.Width); err != nil {
		return nil, err
	}
	if err := knownGap(format, file); err != nil {
		return nil, err
	}
	img, _, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, damagedImage(format, err)
	}
	switch format {
	case "gif":
		return onScreen(img.(*image.Paletted), config), nil
	case "webp":
		return fromVideoColours(img), nil
	case "tiff":
		// Go's decoder takes a fax's 0 for white, whatever the file says.
		if grey, ok := img.(*image.Gray); ok && slices.Contains([]uint16{3, 4}, tiffTag(file, tagCompression)) && tiffTag(file, tagBlackIsZero) == 1 {
			for i := range grey.Pix {
				grey.Pix[i] ^= 0xff
			}
		}
		return upright(img, tiffTag(file, tagOrientation)), nil
	}
	return img, nil
}

// knownGap names the sound files that Go's decoders would misread, or call damaged.
func knownGap(format string, file []byte) error {
	switch {
	case format == "webp" && len(file) > 20 && string(file[12:16]) == "VP8X" && file[20]&2 != 0:
		return errors.New("the WebP image is animated, which is not supported: save one frame of it")
	case format == "tiff" && tiffTag(file, tagPlanes) == 2 && tiffTag(file, tagChannels) > 1:
		return errors.New("the TIFF image has a plane for each channel, which is not supported: convert it to PNG")
	}
	return nil
}

const tagCompression, tagBlackIsZero, tagOrientation, tagChannels, tagPlanes = 259, 262, 274, 277, 284

// tiffTag returns the 16-bit value of a tag of a TIFF file's first image, or 0.
func tiffTag(file []byte, tag uint16) uint16 {
	var order binary.ByteOrder = binary.BigEndian
	if file[0] == 'I' {
		order = binary.LittleEndian
	}
	if at := int64(order.Uint32(file[4:])); at+2 <= int64(len(file)) {
		for entry := range slices.Chunk(file[at+2:min(at+2+12*int64(order.Uint16(file[at:])), int64(len(file)))], 12) {
			if len(entry) == 12 && order.Uint16(entry) == tag {
				return order.Uint16(entry[8:])
			}
		}
	}
	return 0
}
