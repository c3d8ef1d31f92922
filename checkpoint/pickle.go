package checkpoint

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

const (
	maxInstructions = 1 << 26
	maxNesting      = 64
	maxMarks        = 4096 // Python recurses 1000 deep
)

// A pickle's values are nil, bool, int64, float64, string, []byte and these.
type (
	tuple []any
	list  struct{ items []any }
	dict  struct{ pairs []any } // keys and values in turn
	// A global names a Python class or function, as "module.name".
	global string
	// An object is a call that Python would make. Here it is only written down.
	object struct {
		class global
		args  tuple
		state any
		dict  // what was set in it
		list  // and appended
	}
	// A reference is a persistent ID: something stored outside the pickle.
	reference struct{ id any }
	// An opaque value is one of no use here, such as a huge integer.
	opaque struct{}
)

// An unpickler reads Python's pickle protocols 2 to 5 as inert data. What it
// allocates is bounded by its input and by maxInstructions.
type unpickler struct {
	r         *bufio.Reader
	left      int64 // of its bytes
	budget    *budget
	unchecked uint64 // bytes reserved since memory was last looked at
	steps     int
	err       error

	stack      []any
	marks      []int
	memo       map[uint64]any
	references []reference
}

func newUnpickler(r io.Reader, size int64, b *budget) *unpickler {
	return &unpickler{r: bufio.NewReader(r), left: size, budget: b}
}

// step counts an instruction, or as much work.
func (u *unpickler) step() {
	// Pickles are not compressed, so an instruction takes a byte of the file or more.
	if limit := min(maxInstructions, 1<<20+u.budget.fileSize); uint64(u.steps) >= limit {
		u.fail("the pickle is above the limit of %d instructions", limit)
	}
	const stretch, bytesEach = 1 << 21, 128
	if u.steps++; u.steps%stretch == 0 && u.err == nil {
		u.err = afford(stretch * bytesEach)
	}
}

// load reads the next pickle.
func (u *unpickler) load() (any, error) {
	u.stack, u.marks, u.memo = nil, nil, map[uint64]any{}
	for u.err == nil {
		u.step()
		op := byte(u.uint(1))
		if op == '.' { // STOP
			v := u.pop()
			return v, u.err
		}
		if v, ok := u.literal(op); ok {
			u.push(v)
		} else {
			u.execute(op)
		}
	}
	return nil, u.err
}

// literal returns the value of an instruction that makes one from its operands alone.
func (u *unpickler) literal(op byte) (_ any, ok bool) {
	switch op {
	case 'N': // NONE
		return nil, true
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		return op == 0x88, true
	case 'K': // BININT1
		return int64(u.uint(1)), true
	case 'M': // BININT2
		return int64(u.uint(2)), true
	case 'J': // BININT
		return int64(int32(u.uint(4))), true
	case 'I': // INT, which Python 2 writes above 32 bits
		if n, err := strconv.ParseInt(u.line(), 10, 64); err == nil {
			return n, true
		}
		return opaque{}, true
	case 0x8a: // LONG1
		return long(u.take(u.uint(1))), true
	case 0x8b: // LONG4
		return long(u.take(u.uint(4))), true
	case 'G': // BINFLOAT
		return math.Float64frombits(bits.ReverseBytes64(u.uint(8))), true
	case 'U', 0x8c: // SHORT_BINSTRING, SHORT_BINUNICODE
		return string(u.take(u.uint(1))), true
	case 'T', 'X': // BINSTRING, BINUNICODE
		return string(u.take(u.uint(4))), true
	case 0x8d: // BINUNICODE8
		return string(u.take(u.uint(8))), true
	case 'C': // SHORT_BINBYTES
		return u.take(u.uint(1)), true
	case 'B': // BINBYTES
		return u.take(u.uint(4)), true
	case 0x8e, 0x96: // BINBYTES8, BYTEARRAY8
		return u.take(u.uint(8)), true
	case 'c': // GLOBAL
		return global(u.line() + "." + u.line()), true
	case ')': // EMPTY_TUPLE
		return tuple{}, true
	case ']', 0x8f: // EMPTY_LIST, EMPTY_SET
		return new(list), true
	case '}': // EMPTY_DICT
		return new(dict), true
	case 'h': // BINGET
		return u.recall(u.uint(1)), true
	case 'j': // LONG_BINGET
		return u.recall(u.uint(4)), true
	}
	return nil, false
}

// execute runs an instruction that works on the stack.
func (u *unpickler) execute(op byte) {
	switch op {
	case 0x80: // PROTO
		u.take(1)
	case 0x95: // FRAME
		u.take(8)
	case '(': // MARK
		if u.marks = append(u.marks, len(u.stack)); len(u.marks) > maxMarks {
			u.fail("the pickle is nested above the limit of %d", maxMarks)
		}
	case '0': // POP
		u.pop()
	case 'b': // BUILD
		state := u.pop()
		if o, ok := u.top().(*object); ok {
			o.state = state
		}
	case '1': // POP_MARK
		u.popMark()
	case '2': // DUP
		u.push(u.top())
	case 'q': // BINPUT
		u.memo[u.uint(1)] = u.top()
	case 'r': // LONG_BINPUT
		u.memo[u.uint(4)] = u.top()
	case 0x94: // MEMOIZE
		u.memo[uint64(len(u.memo))] = u.top()
	case 't', 0x91: // TUPLE, FROZENSET
		u.push(u.popMark())
	case 0x85, 0x86, 0x87: // TUPLE1 to TUPLE3
		u.push(u.popN(int(op - 0x84)))
	case 'o': // OBJ
		u.popMark()
		u.push(&object{class: "a class of Python 2"})
	case 'a': // APPEND
		u.append(u.popN(1))
	case 'e', 0x90: // APPENDS, ADDITEMS
		u.append(u.popMark())
	case 's': // SETITEM
		u.set(u.popN(2))
	case 'u': // SETITEMS
		u.set(u.popMark())
	case 0x93: // STACK_GLOBAL
		name, _ := u.pop().(string)
		module, _ := u.pop().(string)
		u.push(global(module[:min(len(module), 64)] + "." + name[:min(len(name), 64)]))
	case 0x92: // NEWOBJ_EX
		u.pop()
		fallthrough
	case 'R', 0x81: // REDUCE, NEWOBJ
		args, _ := u.pop().(tuple)
		class, _ := u.pop().(global)
		u.push(u.call(class, args))
	case 'Q': // BINPERSID
		r := reference{u.pop()}
		u.references = append(u.references, r)
		u.push(r)
	default:
		u.fail("bad pickle: instruction %#02x is not one that torch.save writes", op)
	}
}

// call stands in for calling class. Only containers and bytes are understood.
func (u *unpickler) call(class global, args tuple) any {
	var first any
	if len(args) > 0 {
		first = args[0]
	}
	switch strings.Replace(string(class), "__builtin__.", "builtins.", 1) {
	case "collections.OrderedDict", "collections.defaultdict":
		d := new(dict)
		for _, item := range sequence(first) { // Python 2 passes the pairs
			if u.step(); u.err != nil {
				break
			}
			if pair := sequence(item); len(pair) == 2 {
				d.pairs = append(d.pairs, pair...)
			}
		}
		return d
	case "collections.Counter", "builtins.set", "builtins.frozenset", "torch.Size":
		return first
	case "builtins.bytes", "builtins.bytearray":
		data, _ := first.([]byte)
		return data
	case "_codecs.encode": // how protocol 2 spells bytes
		text, _ := first.(string)
		if !u.reserve(uint64(len(text))) {
			return nil
		}
		data := make([]byte, 0, len(text))
		for _, r := range text {
			data = append(data, byte(r))
		}
		return data
	}
	return &object{class: class, args: args}
}

// sequence returns the items of a list or a tuple, or nil.
func sequence(v any) []any {
	if l, ok := v.(*list); ok {
		return l.items
	}
	t, _ := v.(tuple)
	return t
}

// append adds items to the list or object on top of the stack.
func (u *unpickler) append(items tuple) {
	switch c := u.top().(type) {
	case *list:
		c.items = append(c.items, items...)
	case *object:
		c.items = append(c.items, items...)
	}
}

// set adds keys and values to the dictionary or object on top of the stack.
func (u *unpickler) set(pairs tuple) {
	if len(pairs)%2 != 0 {
		u.fail("bad pickle: a key has no value")
		return
	}
	switch c := u.top().(type) {
	case *dict:
		c.pairs = append(c.pairs, pairs...)
	case *object:
		c.pairs = append(c.pairs, pairs...)
	}
}

// long decodes a little-endian integer in two's complement.
func long(b []byte) any {
	if len(b) > 8 {
		return opaque{}
	}
	var n int64
	for i, v := range slices.Backward(b) {
		if n = n<<8 | int64(v); i == len(b)-1 {
			n = int64(int8(v))
		}
	}
	return n
}

// fail keeps the first error. What follows it runs on with zero values.
func (u *unpickler) fail(format string, args ...any) {
	if u.err == nil {
		u.err = badf(format, args...)
	}
}

// has fails unless n more bytes can be read.
func (u *unpickler) has(n uint64) bool {
	if n > uint64(u.left) {
		u.fail("the file is truncated: its pickle needs %d more bytes", n-uint64(u.left))
	}
	return u.err == nil
}

// reserve fails unless n bytes may be allocated, and then copied twice.
func (u *unpickler) reserve(n uint64) bool {
	if u.err == nil {
		u.err = u.budget.spend(n)
	}
	if u.unchecked += n; u.err == nil && u.unchecked > 32<<20 {
		u.err, u.unchecked = afford(3*u.unchecked), 0
	}
	return u.err == nil
}

func (u *unpickler) take(n uint64) []byte {
	if !u.has(n) || !u.reserve(n) {
		return nil
	}
	b := make([]byte, n)
	_, err := io.ReadFull(u.r, b)
	u.left, u.err = u.left-int64(n), truncated(err)
	return b
}

func (u *unpickler) uint(size int) uint64 {
	if !u.has(uint64(size)) {
		return 0
	}
	var b [8]byte
	next, err := u.r.Peek(size)
	_, _ = u.r.Discard(copy(b[:], next))
	u.left, u.err = u.left-int64(size), truncated(err)
	return binary.LittleEndian.Uint64(b[:])
}

func (u *unpickler) line() string {
	line, err := u.r.ReadSlice('\n')
	if u.left -= int64(len(line)); err != nil {
		u.fail("the file is truncated, or its pickle has an endless name")
	}
	return strings.TrimSuffix(string(line), "\n")
}

func (u *unpickler) recall(key uint64) any {
	v, ok := u.memo[key]
	if !ok {
		u.fail("bad pickle: nothing is remembered as %d", key)
	}
	return v
}

func (u *unpickler) push(v any) { u.stack = append(u.stack, v) }

// holds fails unless n values lie above the last mark.
func (u *unpickler) holds(n int) bool {
	if len(u.marks) > 0 {
		n += u.marks[len(u.marks)-1]
	}
	if len(u.stack) < n {
		u.fail("bad pickle: its stack runs out")
	}
	return len(u.stack) >= n
}

func (u *unpickler) top() any {
	if !u.holds(1) {
		return nil
	}
	return u.stack[len(u.stack)-1]
}

func (u *unpickler) pop() any { return u.popN(1)[0] }

func (u *unpickler) popN(n int) tuple {
	items := make(tuple, n)
	if u.holds(n) {
		copy(items, u.stack[len(u.stack)-n:])
		u.stack = u.stack[:len(u.stack)-n]
	}
	return items
}

func (u *unpickler) popMark() tuple {
	if len(u.marks) == 0 {
		u.fail("bad pickle: a mark is missing")
		return nil
	}
	items := u.popN(len(u.stack) - u.marks[len(u.marks)-1])
	u.marks = u.marks[:len(u.marks)-1]
	return items
}
