package cudnn

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/tensor"
)

// A specialization says, with no text to build, which program a call needs.
type specialization interface {
	comparable
	program() program
}

// macros holds the values of a program's macros, in whatever prints as C++.
type macros map[string]any

func newProgram(file, entry string, m macros) program {
	var defines []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		defines = append(defines, strings.ReplaceAll(fmt.Sprintf("%s=%v", name, m[name]), " ", ""))
	}
	return program{file: file, entry: entry, defines: strings.Join(defines, " ")}
}

// A typedKernel depends on nothing but its element type, if on that.
type typedKernel struct {
	file, entry string
	dtype       tensor.DType
}

func (k typedKernel) program() program {
	if k.dtype == 0 {
		return newProgram(k.file, k.entry, nil)
	}
	return newProgram(k.file, k.entry, macros{"T": k.dtype})
}

// enqueue launches a kernel that opens with begin(), as in kernels/common.cuh.
func enqueue[K specialization, A any](b *backend, k K, config driver.Config, args *A) {
	config.Overlap = !config.Cooperative
	launch(b, functionFor(b.card, k, k.program), config, args)
}

// The first half of backend.tickets is tickets. The second is barriers, and its last word
// says that a fault is suspected; those two do not return to zero.
const ticketCount = ticketBytes / 2 / 4

func (b *backend) barriers() uintptr { return b.tickets + ticketBytes/2 }

type faultArgs struct{ word, suspected uintptr }

func (c *card) faults() faultArgs { return faultArgs{c.fault, c.main.tickets + ticketBytes - 4} }
