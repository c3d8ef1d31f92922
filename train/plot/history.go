// Package plot draws a run's history, and grids of pictures, as PNG files. It is apart
// from package train so that only its users link the fonts.
package plot

import (
	"context"
	"fmt"
	"image/color"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/spoolml/spool/internal/atomicfile"
	"github.com/spoolml/spool/tensor"
	"github.com/spoolml/spool/train"
)

// EachEpoch makes train.Fit draw its history after each epoch, as metrics.png in a
// folder. An empty name draws nothing.
func EachEpoch(dir string) train.Option {
	return train.AfterEpoch(func(ctx context.Context, p train.Progress) error {
		if dir == "" || len(p.History.Names()) == 0 {
			return nil
		}
		return p.Group.Once(ctx, func() error {
			if err := os.MkdirAll(dir, 0o777); err != nil {
				return err
			}
			return History(filepath.Join(dir, "metrics.png"), p.History)
		})
	})
}

// History saves a panel for each loss and metric, with a line for training and one for validation.
func History(path string, h *train.History) error {
	titles := titlesOf(h)
	if len(titles) == 0 {
		return fmt.Errorf("spool: the history has nothing to plot: %w", tensor.ErrInvalid)
	}
	cols := min(len(titles), 3)
	rows := (len(titles) + cols - 1) / cols
	panels := slices.Collect(slices.Chunk(make([]*plot.Plot, rows*cols), cols))
	for i, title := range titles {
		var err error
		if panels[i/cols][i%cols], err = panel(h, title); err != nil {
			return err
		}
	}
	canvas := vgimg.NewWith(vgimg.UseWH(vg.Length(cols)*12*vg.Centimeter, vg.Length(rows)*9*vg.Centimeter), vgimg.UseDPI(120))
	const pad = 4 * vg.Millimeter
	tiles := draw.Tiles{Rows: rows, Cols: cols, PadX: 2 * pad, PadY: pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}
	places := plot.Align(panels, tiles, draw.New(canvas))
	for i := range titles {
		panels[i/cols][i%cols].Draw(places[i/cols][i%cols])
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := vgimg.PngCanvas{Canvas: canvas}.WriteTo(w)
		return err
	})
}

// titlesOf returns the columns' names without those of their sets, each once.
func titlesOf(h *train.History) (titles []string) {
	for _, name := range h.Names() {
		if _, title, _ := strings.Cut(name, "_"); !slices.Contains(titles, title) {
			titles = append(titles, title)
		}
	}
	return titles
}

// panel plots the columns of one title, by epoch.
func panel(h *train.History, title string) (*plot.Plot, error) {
	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = "epoch", title
	var ticks plot.ConstantTicks
	for step, epoch := (h.Len()+9)/10, 1; epoch <= h.Len(); epoch += step {
		ticks = append(ticks, plot.Tick{Value: float64(epoch), Label: strconv.Itoa(epoch)})
	}
	p.X.Tick.Marker, p.Y.Tick.Marker = ticks, plot.TickerFunc(roundTicks)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = nil, color.Gray{Y: 225}
	p.Add(grid)
	for _, name := range h.Names() {
		set, its, _ := strings.Cut(name, "_")
		if its != title {
			continue
		}
		var points plotter.XYs
		for i, v := range h.Column(name) {
			if plotter.CheckFloats(v) == nil {
				points = append(points, plotter.XY{X: float64(i + 1), Y: v})
			}
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width, marks.Shape = color.RGBA{213, 94, 0, 255}, 1.5, draw.BoxGlyph{}
		if set == "train" {
			set, line.Color, marks.Shape = "training", color.RGBA{0, 114, 178, 255}, draw.CircleGlyph{}
		}
		marks.Color = line.Color
		p.Add(line, marks)
		p.Legend.Add(set, line, marks)
	}
	if strings.HasSuffix(title, "loss") {
		p.Legend.Top, p.Y.Min = true, min(p.Y.Min, 0)
	}
	return p, nil
}

// roundTicks labels three to eight round values. The default often leaves only two.
func roundTicks(lo, hi float64) (ticks []plot.Tick) {
	step := math.Pow(10, math.Floor(math.Log10(hi-lo))) / 10
	for i := 0; (hi-lo)/step > 8; i++ {
		step *= [...]float64{2, 2.5, 2}[i%3]
	}
	for i := range 9 {
		if v := (math.Ceil(lo/step) + float64(i)) * step; v <= hi {
			ticks = append(ticks, plot.Tick{Value: v, Label: strconv.FormatFloat(v, 'g', 6, 64)})
		}
	}
	return ticks
}
