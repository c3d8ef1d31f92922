package data_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

func fixture(name string) []byte {
	return expect.Must(os.ReadFile(filepath.Join("testdata", "images", name)))
}

func TestPixelsArePillows(t *testing.T) {
	dir := cmp.Or(os.Getenv("SPOOL_PILLOW"), filepath.Join("testdata", "images"))
	var manifest map[string]string
	expect.OK(t, json.Unmarshal(expect.Must(os.ReadFile(filepath.Join(dir, "pillow.json"))), &manifest))
	for name, want := range manifest {
		x, err := data.DecodeImage(bytes.NewReader(expect.Must(os.ReadFile(filepath.Join(dir, name)))))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := fmt.Sprintf("%dx%d %08x", x.Dim(2), x.Dim(1), crc32.ChecksumIEEE(tensor.ToBytes(x))); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestACutJPEGIsWholeOrRefused(t *testing.T) {
	for _, name := range []string{"sampling_2x2.jpg", "restart.jpg", "progressive_restart.jpg"} {
		file := fixture(name)
		whole := tensor.ToBytes(expect.Must(data.DecodeImage(bytes.NewReader(file))))
		for n := 3; n < len(file)-2; n++ {
			if _, err := data.DecodeImage(bytes.NewReader(file[:n])); err == nil {
				t.Fatalf("%d of the %d bytes of %s were read", n, len(file), name)
			}
		}
		if x, err := data.DecodeImage(bytes.NewReader(file[:len(file)-2])); err != nil || !bytes.Equal(tensor.ToBytes(x), whole) {
			t.Errorf("%s without its end marker: %v", name, err)
		}
	}
}

func TestDecodeMask(t *testing.T) {
	palette := image.NewPaletted(bounds, slices.Repeat(color.Palette{color.White}, 200))
	copy(palette.Pix, slices.Repeat([]byte{199}, 6))
	for want, file := range map[int][]byte{
		199:   asPNG(palette),
		7:     asPNG(painted(image.NewGray(bounds), color.Gray{7})),
		26001: asPNG(painted(image.NewGray16(bounds), color.Gray16{26001})),
		9:     asPNG(painted(image.NewNRGBA(bounds), color.NRGBA{9, 9, 9, 0})),
		300:   []byte("P2 3 2 1000 300 300 300 300 300 300"),
	} {
		x := expect.Must(data.DecodeMask(bytes.NewReader(file)))
		if got := tensor.ToSlice[int](x); x.DType() != tensor.Int64 || !slices.Equal(x.Shape(), []int{2, 3}) || !slices.Equal(slices.Compact(got), []int{want}) {
			t.Errorf("got %v, want all %d", x, want)
		}
	}
	if got := slices.Max(tensor.ToSlice[int](expect.Must(data.DecodeMask(bytes.NewReader(fixture("bits.png")))))); got != 1 {
		t.Errorf("a mask of one bit has the class %d", got)
	}
	for want, file := range map[string][]byte{"the colour (200, 100, 50)": asPNG(orange), "JPEG": asJPEG(orange)} {
		_, err := data.DecodeMask(bytes.NewReader(file))
		expect.Error(t, err, want)
	}
}

func relative(dir string, paths ...string) (names []string) {
	for _, path := range paths {
		names = append(names, filepath.ToSlash(expect.Must(filepath.Rel(dir, path))))
	}
	return names
}

func TestImageFolderLosesNothing(t *testing.T) {
	png := asPNG(orange)
	dir := folder(t, map[string][]byte{
		"a/1.WEBP": fixture("lossy.webp"), "a/2.bmp": png, "a/3": png, "a/4.png": png, "b/5.pgm": fixture("grey.pnm"), "b/6.jpg": png,
		"a/LICENSE": []byte("text"), "a/4.png.part": png, "a/.7.png": png, "8.png": png,
	})
	d := expect.Must(data.ReadImageFolder(dir))
	for i := range d.Len() {
		_, _, err := d.At(i)
		expect.OK(t, err)
	}
	if skipped := relative(dir, d.Skipped()...); fmt.Sprint(d.Labels(), skipped) != "[0 0 0 0 1 1] [8.png a/.7.png a/4.png.part a/LICENSE]" {
		t.Errorf("got the labels %v, and skipped %q", d.Labels(), skipped)
	}

	t.Run("resuming", func(t *testing.T) {
		before := data.NewLoader(expect.Must(data.ReadImageFolderWith(dir, data.ImageFolderConfig{Extensions: []string{".png", "JPG"}})), 2)
		after := data.NewLoader(d, 2)
		expect.OK(t, after.Restore(expect.Must(before.State())))
		if labels := tensor.ToSlice[int](epochOf(t, after)[0].Y); after.Len() != 1 || !slices.Equal(labels, []int{0, 1}) {
			t.Errorf("got %d batches, and the labels %v", after.Len(), labels)
		}
	})

	refusedWith := func(name string, create func(path string) error, want string) {
		path := filepath.Join(dir, name)
		if create(path) == nil { // not every system has links
			_, err := data.ReadImageFolder(dir)
			expect.Error(t, err, path, want)
			expect.Must(data.ReadImageFolderWith(dir, data.ImageFolderConfig{Classes: d.Classes(), Extensions: []string{".png"}}))
			expect.OK(t, os.Remove(path))
		}
	}
	link := func(path string) error { return os.Symlink("unmounted", path) }
	refusedWith("aa", link, "leads to unmounted")
	refusedWith("a/more", link, "leads to unmounted")
	refusedWith("a/9.HEIC", func(path string) error { return os.WriteFile(path, nil, 0o600) }, "not supported")
}

func TestImageFolderWithGivenClasses(t *testing.T) {
	dir := folder(t, map[string][]byte{"cat/1.png": nil, "dog/1.png": nil})
	for want, classes := range map[string][]string{
		"[2 0] []": {"dog", "emu", "cat"}, "[0] [cat]": {"dog"},
		`no folder for the class "Cat", and its folder "cat"`: {"Cat", "dog"}, "given twice": {"dog", "dog"},
		"class 2 has no name": {"cat", "dog", ""},
	} {
		d, err := data.ReadImageFolderWith(dir, data.ImageFolderConfig{Classes: classes})
		if err != nil {
			expect.Error(t, err, want)
		} else if got := fmt.Sprint(d.Labels(), relative(dir, d.Skipped()...)); got != want || !slices.Equal(d.Classes(), classes) {
			t.Errorf("%q: got %s of %q, want %s", classes, got, d.Classes(), want)
		}
	}
}
