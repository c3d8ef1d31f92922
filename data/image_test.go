package data_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

var bounds = image.Rect(0, 0, 3, 2)

// painted sets every pixel, which keeps a transparent colour as draw.Draw would not.
func painted(img draw.Image, c color.Color) image.Image {
	for i := range 6 {
		img.Set(i%3, i/3, c)
	}
	return img
}

func asPNG(img image.Image) []byte {
	var b bytes.Buffer
	expect.Must(0, png.Encode(&b, img))
	return b.Bytes()
}

func asJPEG(img image.Image) []byte {
	var b bytes.Buffer
	expect.Must(0, jpeg.Encode(&b, img, &jpeg.Options{Quality: 100}))
	return b.Bytes()
}

var (
	orange     = painted(image.NewRGBA(bounds), color.RGBA{200, 100, 50, 255})
	imageKinds = map[string]struct {
		file []byte
		want [3]float64
	}{
		"colour":       {asPNG(orange), [3]float64{200, 100, 50}},
		"grey":         {asPNG(painted(image.NewGray(bounds), color.Gray{77})), [3]float64{77, 77, 77}},
		"16-bit grey":  {asPNG(painted(image.NewGray16(bounds), color.Gray16{0x4d80})), [3]float64{77, 77, 77}},
		"16-bit":       {asPNG(painted(image.NewRGBA64(bounds), color.RGBA64{0x1000, 0x2000, 0x3000, 0xffff})), [3]float64{16, 32, 48}},
		"16-bit alpha": {asPNG(painted(image.NewNRGBA64(bounds), color.NRGBA64{0x1000, 0x2000, 0x3000, 0})), [3]float64{16, 32, 48}},
		"alpha":        {asPNG(painted(image.NewNRGBA(bounds), color.NRGBA{200, 100, 50, 3})), [3]float64{200, 100, 50}},
		"palette":      {asPNG(image.NewPaletted(bounds, color.Palette{color.NRGBA{9, 80, 170, 0}, color.White})), [3]float64{9, 80, 170}},
		"JPEG":         {asJPEG(orange), [3]float64{200, 100, 50}},
		"grey JPEG":    {asJPEG(painted(image.NewGray(bounds), color.Gray{77})), [3]float64{77, 77, 77}},
	}
)

func TestDecodeImage(t *testing.T) {
	for name, c := range imageKinds {
		x, err := data.DecodeImage(bytes.NewReader(c.file))
		expect.OK(t, err)
		if x.DType() != tensor.Uint8 || !slices.Equal(x.Shape(), []int{3, 2, 3}) {
			t.Fatalf("%s: got %v %v", name, x.DType(), x.Shape())
		}
		for i, v := range tensor.ToSlice[float64](x) {
			if off := math.Abs(v - c.want[i/6]); off > 0 && (c.file[0] != 0xff || off > 1) { // JPEG rounds
				t.Errorf("%s: element %d is %v, want %v", name, i, v, c.want[i/6])
			}
		}
	}
}

func TestDecodeImageRefusals(t *testing.T) {
	huge := asPNG(orange)
	binary.BigEndian.PutUint64(huge[16:], 16385<<32|16384)
	binary.BigEndian.PutUint32(huge[29:], crc32.ChecksumIEEE(huge[12:29]))
	frame := bytes.Index(asJPEG(orange), []byte{0xff, 0xc0})
	patched := func(at int, with ...byte) []byte {
		return slices.Replace(asJPEG(orange), frame+at, frame+at+len(with), with...)
	}
	for want, file := range map[string][]byte{
		"16385×16384 pixels, past the limit": huge,
		"65535×65535 pixels, past the limit": patched(5, 0xff, 0xff, 0xff, 0xff),
		"JPEG image is truncated":            patched(5, 0x3f, 0xff, 0x3f, 0xff),
		"arithmetic coding":                  patched(1, 0xc9),
		"lossless":                           patched(1, 0xc3),
		"12 bits":                            patched(4, 12),
		"Netpbm image is truncated":          []byte("P6 16000 16000 255 abc"),
		"HEIC":                               []byte("\x00\x00\x00\x18ftypheic"),
		"png image is truncated":             asPNG(orange)[:50],
		"not a PNG or JPEG":                  []byte("RIFF....WEBP"),
		"web page":                           []byte(htmlPage),
	} {
		var err error
		if n := allocated(func() { _, err = data.DecodeImage(bytes.NewReader(file)) }); n > 1<<20+8*uint64(len(file)) {
			t.Errorf("%s: allocated %d bytes", want, n)
		}
		expect.Error(t, err, want)
	}
}

func FuzzDecodeImage(f *testing.F) {
	for _, c := range imageKinds {
		f.Add(c.file)
	}
	for _, path := range expect.Must(filepath.Glob("testdata/images/*.*")) {
		f.Add(expect.Must(os.ReadFile(path)))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if c, _, err := image.DecodeConfig(bytes.NewReader(file)); err == nil && 1<<20 < c.Width*c.Height && c.Width*c.Height <= 1<<28 {
			t.Skip("allowed, and slow")
		}
		if x, err := data.DecodeImage(bytes.NewReader(file)); err == nil && (x.Dim(0) != 3 || x.Len() == 0) {
			t.Errorf("got shape %v", x.Shape())
		}
	})
}

func TestImageRoundTrip(t *testing.T) {
	x := ramp(3, 4, 5)
	img := expect.Must(data.ToImage(x)).(*image.RGBA)
	if got := img.RGBAAt(4, 1); got != (color.RGBA{10, 30, 50, 255}) {
		t.Errorf("the pixel at (4, 1) is %v", got)
	}
	got := data.FromImage(img.SubImage(image.Rect(1, 2, 5, 4)))
	if want := x.Slice(1, 2, 4, 1).Slice(2, 1, 5, 1); !bytes.Equal(tensor.ToBytes(got), tensor.ToBytes(want)) {
		t.Errorf("a sub-image gave %v", tensor.ToBytes(got))
	}
	floats := expect.Must(data.ToImage(tensor.FromSlice([]float64{-1, 0.5, 2, math.NaN()}, 1, 1, 4)))
	if got := tensor.ToBytes(data.FromImage(floats).Select(0, 2)); !bytes.Equal(got, []byte{0, 128, 255, 0}) {
		t.Errorf("floats gave %v", got)
	}
	_, err := data.ToImage(ramp(2, 1, 1))
	expect.Error(t, err, "uint8 [2 1 1]")
}

func TestImageFolder(t *testing.T) {
	picture := asPNG(orange)
	dir := folder(t, map[string][]byte{
		"dog/b.PNG": picture, "dog/deeper/a.JPEG": asJPEG(orange), "chat noir/é.jpg": picture, "dog/z.png": picture[:40],
		"README.txt": nil, "stray.png": picture, "dog/Thumbs.db": nil, "dog/._b.PNG": nil, ".git/x.png": nil, "__MACOSX/dog/x.png": nil,
	})
	d, err := data.ReadImageFolder(dir)
	expect.OK(t, err)
	if !slices.Equal(d.Classes(), []string{"chat noir", "dog"}) || d.Len() != 4 || filepath.Base(d.Path(2)) != "a.JPEG" {
		t.Fatalf("got %d images of %q", d.Len(), d.Classes())
	}
	batch := epochOf(t, data.NewLoader(data.Subset(d, []int{0, 1, 2}), 3))[0]
	if labels := tensor.ToSlice[int](batch.Y); !slices.Equal(labels, []int{0, 1, 1}) || !slices.Equal(batch.X.Shape(), []int{3, 3, 2, 3}) {
		t.Errorf("got labels %v and shape %v", labels, batch.X.Shape())
	}
	expect.Error(t, failure(t.Context(), data.NewLoader(d, 4)), filepath.Join(dir, "dog", "z.png"), "truncated")

	_, err = data.ReadImageFolder(filepath.Join(dir, "dog", "deeper"))
	expect.Error(t, err, "no class folders")
	expect.OK(t, os.Mkdir(filepath.Join(dir, "emu"), 0o777))
	_, err = data.ReadImageFolder(dir)
	expect.Error(t, err, "emu has no PNG or JPEG")
}

func TestImageFolderFollowsLinks(t *testing.T) {
	dir, elsewhere := folder(t, nil), folder(t, map[string][]byte{"a.png": asPNG(orange)})
	if err := os.Symlink(elsewhere, filepath.Join(dir, "cat")); err != nil {
		t.Skip("no symbolic links:", err)
	}
	expect.OK(t, os.Symlink(elsewhere, filepath.Join(elsewhere, "loop")))
	expect.OK(t, os.Symlink("gone", filepath.Join(elsewhere, "b.png")))
	d := expect.Must(data.ReadImageFolder(dir))
	if d.Len() != 2 {
		t.Fatalf("got %d images, want 2", d.Len())
	}
	_, _, err := d.At(1)
	expect.Error(t, err, "b.png")
}
