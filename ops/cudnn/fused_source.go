package cudnn

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// fusedFrame mirrors Frame in kernels/fused.cuh.
type fusedFrame struct {
	rows, accesses, teams int
	turns, stride         int
	forwards              int
	members, tiles, parts divisor
}

type fusedArgs struct {
	frame fusedFrame
	words [491]uint64 // the fields that the source declares after the frame
}

// A fusedWriter writes a fused kernel's source and fills its arguments, side by
// side. Sizes, strides and scalars are arguments, so that the source depends on
// little but the terms.
type fusedWriter struct {
	*fusedLaunch
	program   program
	arguments fusedArgs
	parts     map[int]int // for a Fold that is finished later, the word that points to its parts

	fields, code strings.Builder
	used         int      // words
	layouts      [][]int  // the different strides
	offsets      []string // of each term's tensor, for item u
	computed     []bool
}

var foldNames = [...]string{kernel.Sum: "Sum", kernel.Largest: "Largest", kernel.Smallest: "Smallest"}

func writeFused(l *fusedLaunch) *fusedWriter {
	w := &fusedWriter{fusedLaunch: l, parts: map[int]int{}, offsets: make([]string, len(l.Terms)), computed: make([]bool, len(l.Terms))}
	w.line("begin();")
	w.line("const Frame &frame = args.frame;")
	w.line("const Seat seat(frame);")
	w.openFolds()
	if l.leavesParts() {
		w.line("for (I turn = 0, first = I(seat.part) * seat.teams; turn < I(frame.turns); turn++, first += I(frame.stride)) {")
	} else { // there is one turn, and a loop would cost registers
		w.line("{ const I first = I(seat.part) * seat.teams;")
	}
	w.locate()
	if !l.folds() {
		w.line("if (!live[0]) return;") // only a fold needs the whole block
	}
	w.load()
	w.foldRows()
	w.store()
	w.line("}")
	w.closeFolds()

	m := macros{"V": l.width, "ITEMS": l.items, "INDEX": "u32"}
	if l.long {
		m["INDEX"] = "i64"
	}
	options := asWritten
	if !l.Exact {
		options = "--prec-div=false --prec-sqrt=false" // two units in the last place
		if slices.ContainsFunc(l.Terms, func(t kernel.Term) bool { return t.X != nil && t.DType.Size() == 2 }) {
			m["ROUGH"] = 1
		}
	}
	w.program = newProgram("fused.cu", "fused", m)
	w.program.options = options
	w.program.text = "#include \"fused.cuh\"\n\nstruct Args {\n  Frame frame;\n" + w.fields.String() + "};\n\nKERNEL fused(ARGS Args args) {\n" + w.code.String() + "}\n"
	return w
}

func (w *fusedWriter) line(format string, args ...any) { fmt.Fprintf(&w.code, format+"\n", args...) }

// field adds an argument of a C type, and returns its name.
func (w *fusedWriter) field(ctype string, words ...uint64) string {
	name := fmt.Sprint("w", w.used)
	fmt.Fprintf(&w.fields, "  alignas(8) %s %s;\n", ctype, name)
	w.used += copy(w.arguments.words[w.used:], words)
	return "args." + name
}

func (w *fusedWriter) divisor(n int) string {
	d := newDivisor(n)
	return w.field("Divisor", uint64(d.value), d.magic, uint64(d.shift)<<32|uint64(d.magic32))
}

// scalar returns v as the type W that dtype computes in. The few values on which
// formulas take short cuts are constants.
func (w *fusedWriter) scalar(v float64, dtype tensor.DType) string {
	switch {
	case !dtype.IsFloat():
		return w.field("i64", uint64(saturate(v)))
	case v == 0 && math.Signbit(v):
		return "-0.0"
	case v == math.Trunc(v) && math.Abs(v) <= 3:
		return fmt.Sprint(v)
	case math.IsInf(v, 0):
		return fmt.Sprint(math.Copysign(1, v), " * infinity()")
	case dtype == tensor.Float64:
		return w.field("double", math.Float64bits(v))
	}
	return w.field("float", uint64(math.Float32bits(float32(v))))
}

// locate finds, for each item, whether it exists and where it is in each layout.
func (w *fusedWriter) locate() {
	inner := len(w.Shape) - 1
	w.line("I row = first + seat.team;")
	w.line("const bool seated = seat.team < seat.teams && row < I(frame.rows);")
	w.line("row += I(seat.batch) * I(frame.rows);")
	places := func(whole string, first, last int) {
		for axis := last; axis > first; axis-- {
			size := w.Shape[axis]
			if axis == inner {
				size /= int(w.width)
			}
			w.line("const I i%d = %s.split(%s);", axis, w.divisor(size), whole)
		}
		if first <= last {
			w.line("const I i%d = %s;", first, whole)
		}
	}
	places("row", 0, w.firstColumnAxis-1)
	for i, t := range w.Terms {
		if t.X == nil || t.Kind == kernel.Store && w.finishedLater(&w.Terms[t.Args[0]]) {
			continue
		}
		k := slices.IndexFunc(w.layouts, func(s []int) bool { return slices.Equal(s, kernel.Strides(t.X)) })
		if k < 0 {
			k, w.layouts = len(w.layouts), append(w.layouts, kernel.Strides(t.X))
		}
		w.offsets[i] = fmt.Sprintf("at[%d][u]", k)
	}
	w.line("bool live[ITEMS];")
	w.line("[[maybe_unused]] I at[%d][ITEMS];", max(len(w.layouts), 1))
	w.line("EACH_ITEM {")
	w.line("I column = seat.access(u);")
	w.line("live[u] = seated && column < I(frame.accesses);")
	places("column", w.firstColumnAxis, inner)
	for k, strides := range w.layouts {
		sum := "0"
		for axis, stride := range strides {
			switch {
			case axis == inner && stride == 1:
				sum += fmt.Sprintf(" + i%d * V", axis)
			case stride != 0:
				sum += fmt.Sprintf(" + i%d * %s", axis, w.field("I", uint64(stride)))
			}
		}
		w.line("at[%d][u] = %s;", k, sum)
	}
	for axis := range w.Shape {
		w.line("(void)i%d;", axis)
	}
	w.line("}")
}

// load reads every input before anything is stored, and declares the other terms.
func (w *fusedWriter) load() {
	for i, t := range w.Terms {
		switch t.Kind {
		case kernel.Load:
			access := "load<V>"
			if w.innerStride(t.X) == 0 {
				access = "repeat"
			} else if w.streams && passesOnce(&t) {
				access = "stream_in"
			}
			w.line("Pack<%v, V> t%d[ITEMS] = {};", t.DType, i)
			w.line("EACH_ITEM if (live[u]) t%d[u] = %s(%s + %s);", i, access, w.pointer("const ", t.X), w.offsets[i])
		case kernel.Draw, kernel.Apply:
			w.line("Wide<%v> t%d[ITEMS][V];", t.DType, i)
		}
	}
}

func (w *fusedWriter) innerStride(x *tensor.Tensor) int { return kernel.Strides(x)[len(w.Shape)-1] }

func (w *fusedWriter) pointer(qualifier string, x *tensor.Tensor) string {
	return w.field(qualifier+x.DType().String()+" *", uint64(kernel.Addr(x)))
}

// value returns term i at item u and lane j. Within a loop over the items, it first
// writes whatever that still needs.
func (w *fusedWriter) value(i int) string {
	t, name := &w.Terms[i], fmt.Sprintf("t%d[u][j]", i)
	if t.Kind == kernel.Fold {
		return fmt.Sprint("t", i)
	}
	if w.computed[i] {
		return name
	}
	w.computed[i] = true
	switch t.Kind {
	case kernel.Draw:
		h := kernel.Handle(t.X)
		w.line("draw<%d>(t%d[u], *%s, %s + %s);", min(w.innerStride(t.X), 1), i,
			w.field("const Stream *", uint64(h.Buffer.Addr)), w.field("i64", uint64(h.Offset)), w.offsets[i])
	case kernel.Apply:
		in, formula := t.DType, kernel.Formulas[t.Op].C
		var names []string
		for k, arg := range t.Args {
			if arg >= 0 {
				names = append(names, fmt.Sprintf("%c = %s", 'a'+k, w.value(arg)))
			}
		}
		if t.Args[0] >= 0 {
			in = w.Terms[t.Args[0]].DType
		}
		if t.Op == kernel.Sub && w.Terms[t.Args[1]].Kind == kernel.Fold && w.Terms[t.Args[1]].Fold != kernel.Sum {
			formula = "from_extreme(a, b)"
		}
		names = append(names, "p = "+w.scalar(t.P, in), "q = "+w.scalar(t.Q, in))
		w.line("EACH_LANE { using W = Wide<%v>; [[maybe_unused]] const W %s; %s = kept<%v, %t>(%s); }",
			in, strings.Join(names, ", "), name, t.DType, t.Round, formula)
	}
	return name
}

// accumulate joins Fold i's operand into the variable named.
func (w *fusedWriter) accumulate(i int, into string) {
	t := &w.Terms[i]
	w.line("if (live[u]) EACH_LANE %s = %s::join(%[1]s, %[3]s);", into, foldNames[t.Fold], w.value(t.Args[0]))
}

func (w *fusedWriter) foldRows() {
	for i := range w.Terms {
		t := &w.Terms[i]
		if t.Kind != kernel.Fold || w.finishedLater(t) {
			continue
		}
		w.line("Wide<%v> t%d = %s::none();", t.DType, i, foldNames[t.Fold])
		w.line("EACH_ITEM {")
		w.accumulate(i, fmt.Sprint("t", i))
		w.line("}")
		w.line("t%d = kept<%v, %t>(fold_team<%s>(t%[1]d, seat.members) * %[5]s);", i, t.DType, t.Round, foldNames[t.Fold], w.scale(t))
	}
}

// scale is always an argument, since it is mostly one over a size.
func (w *fusedWriter) scale(t *kernel.Term) string {
	switch {
	case t.Fold != kernel.Sum:
		return "1"
	case t.DType == tensor.Float64:
		return w.field("double", math.Float64bits(t.P))
	}
	return w.field("float", uint64(math.Float32bits(float32(t.P))))
}

// accumulator names a thread's share of a Fold that is finished later.
func (w *fusedWriter) accumulator(i int) string {
	if w.reach(&w.Terms[i]) == kernel.DownColumns {
		return fmt.Sprintf("t%d[u][j]", i)
	}
	return fmt.Sprint("t", i)
}

func (w *fusedWriter) openFolds() {
	for i := range w.Terms {
		switch t := &w.Terms[i]; {
		case !w.finishedLater(t):
		case w.reach(t) == kernel.DownColumns:
			w.line("Wide<%v> t%d[ITEMS][V];", t.DType, i)
			w.line("EACH_ITEM EACH_LANE %s = %s::none();", w.accumulator(i), foldNames[t.Fold])
		default:
			w.line("Wide<%v> t%d = %s::none();", t.DType, i, foldNames[t.Fold])
		}
	}
}

func (w *fusedWriter) store() {
	w.line("EACH_ITEM {")
	for i := range w.Terms {
		switch t := &w.Terms[i]; {
		case w.finishedLater(t):
			w.accumulate(i, w.accumulator(i))
		case t.Kind != kernel.Store || w.finishedLater(&w.Terms[t.Args[0]]):
		case w.innerStride(t.X) == 0: // one value for each row
			w.line("if (live[u] && u == 0 && seat.member == 0) { [[maybe_unused]] const int j = 0; %s[%s] = narrow<%v>(%s); }",
				w.pointer("", t.X), w.offsets[i], t.DType, w.value(t.Args[0]))
		default:
			access := "store"
			if w.streams {
				access = "stream_out"
			}
			w.line("if (live[u]) { Wide<%v> out[V]; EACH_LANE out[j] = %s; %s(%s + %s, out); }",
				t.DType, w.value(t.Args[0]), access, w.pointer("", t.X), w.offsets[i])
		}
	}
	w.line("}")
}

func (w *fusedWriter) closeFolds() {
	for i := range w.Terms {
		t := &w.Terms[i]
		if !w.finishedLater(t) {
			continue
		}
		w.parts[i] = w.used
		parts := w.field(fmt.Sprintf("Wide<%v> *", t.DType), 0)
		if w.reach(t) == kernel.DownColumns {
			w.line("fold_columns<%s>(%s, t%d, frame, seat);", foldNames[t.Fold], parts, i)
		} else {
			w.line("fold_block<%s>(%s, t%d, seat);", foldNames[t.Fold], parts, i)
		}
	}
}
