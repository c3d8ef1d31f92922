package program

import (
	"fmt"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/layout"
)

// list writes the program under a title, if a listing was asked for.
func (p *program) list(title string) {
	if p.Listing == nil {
		return
	}
	var b strings.Builder
	fmt.Fprintf(&b, "== %s: %d instructions", title, len(p.instructions))
	if p.arena > 0 {
		fmt.Fprintf(&b, ", an arena of %d bytes", p.arena)
	}
	for _, in := range p.instructions {
		place := in.origin.Layer
		if in.origin.Backward {
			place += " backward"
		}
		fmt.Fprintf(&b, "\n%s  // %s", p.text(in), strings.TrimSpace(in.origin.Op+" "+strings.TrimSpace(place)))
		if in.aside {
			b.WriteString("; aside")
		}
		if in.call == nil && in.group != nil {
			fmt.Fprintf(&b, "; in the kernel at %g", in.group.position)
		}
	}
	_, _ = fmt.Fprintln(p.Listing, b.String()) // a listing is not worth failing a step for
}

// Decline tells the listing, once, what the step's function does that no replay could.
func (r *Recorder) Decline(deed string) {
	if r.runner.Listing == nil || r.runner.declined == deed {
		return
	}
	listing.Lock()
	defer listing.Unlock()
	r.runner.declined = deed
	_, _ = fmt.Fprintln(r.runner.Listing, "== not replayed: the function", deed)
}

var foldNames = [...]string{kernel.Sum: "Sum", kernel.Largest: "Largest", kernel.Smallest: "Smallest", kernel.ArgMax: "ArgMax", kernel.ArgMin: "ArgMin"}

// text returns an instruction as results = kernel(operands).
func (p *program) text(in *instruction) string {
	var results, operands []string
	for k := range in.operands {
		o := &in.operands[k]
		if o.writes() {
			results = append(results, p.viewText(&o.view))
		}
		if o.reads() {
			operands = append(operands, p.viewText(&o.view))
		}
	}
	return fmt.Sprintf("%s = %s(%s)", strings.Join(results, ", "), in.name(), strings.Join(operands, ", "))
}

func (in *instruction) name() string {
	switch {
	case in.isMap():
		return kernel.Formulas[in.op].Name
	case in.isFold():
		return foldNames[in.fold]
	}
	switch k := in.call.args.(type) {
	case *kernel.Map:
		return kernel.Formulas[k.Op].Name
	case *kernel.Reduce:
		return foldNames[k.Op]
	case *kernel.BatchNorm:
		return in.call.name + curveText(k.Curve)
	case *kernel.BatchNormGrad:
		return in.call.name + curveText(k.Curve)
	case *kernel.Fused:
		var names []string
		for _, t := range k.Terms {
			switch t.Kind {
			case kernel.Apply:
				names = append(names, kernel.Formulas[t.Op].Name)
			case kernel.Fold:
				names = append(names, foldNames[t.Fold])
			}
		}
		return "Fused{" + strings.Join(names, " ") + "}"
	}
	return in.call.name
}

func curveText(curve kernel.Curve) string {
	if len(curve) == 0 {
		return ""
	}
	names := make([]string, len(curve))
	for i, step := range curve {
		names[i] = kernel.Formulas[step.Op].Name
	}
	return "{" + strings.Join(names, " ") + "}"
}

// viewText names a value by its kind and number. It gives the strides and the offset
// only where they say something.
func (p *program) viewText(v *view) string {
	text := fmt.Sprintf("%c%d:%v%v", "tro"[p.values[v.value].kind], v.value, v.dtype, v.shape())
	if v.random {
		text = "uniforms:" + text
	}
	if !layout.RowMajor.Matches(v.shape(), v.strides()) {
		text += fmt.Sprint("/", v.strides())
	}
	if v.offset != 0 {
		text += fmt.Sprint("+", v.offset)
	}
	return text
}
