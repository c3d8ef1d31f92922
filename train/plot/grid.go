package plot

import (
	"fmt"
	"image"
	"image/png"
	"io"
	"slices"

	"golang.org/x/image/draw"
	"golang.org/x/image/font"
	"golang.org/x/image/font/basicfont"
	"golang.org/x/image/math/fixed"

	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/tensor"
)

// A Tile is one picture of a grid, with an optional caption in ASCII.
type Tile struct {
	Image   image.Image
	Caption string
}

// Grid saves square tiles as a PNG, under a title, so many to a row.
func Grid(path, title string, tiles []Tile, perRow int) error {
	if perRow < 1 || slices.ContainsFunc(tiles, func(t Tile) bool { return t.Image == nil }) {
		return fmt.Errorf("spool: a grid needs an image in each tile, and a positive number to a row: %w", tensor.ErrInvalid)
	}
	const side, gap, line = 56, 6, 15
	cell := image.Pt(side+gap, side+gap)
	if len(tiles) > 0 && tiles[0].Caption != "" {
		cell.Y += line
	}
	origin, rows := image.Pt(gap, line+2*gap), (len(tiles)+perRow-1)/perRow
	page := image.NewRGBA(image.Rect(0, 0, origin.X+perRow*cell.X, origin.Y+rows*cell.Y))
	draw.Draw(page, page.Bounds(), image.White, image.Point{}, draw.Src)
	pen := font.Drawer{Dst: page, Src: image.Black, Face: basicfont.Face7x13, Dot: fixed.P(gap, line+gap/2)}
	pen.DrawString(title)
	for i, tile := range tiles {
		at := origin.Add(image.Pt(i%perRow*cell.X, i/perRow*cell.Y))
		draw.NearestNeighbor.Scale(page, image.Rect(0, 0, side, side).Add(at), tile.Image, tile.Image.Bounds(), draw.Src, nil)
		pen.Dot = fixed.P(at.X+(side-pen.MeasureString(tile.Caption).Round())/2, at.Y+side+line-2)
		pen.DrawString(tile.Caption)
	}
	return atomicfile.Write(path, func(w io.Writer) error { return png.Encode(w, page) })
}
