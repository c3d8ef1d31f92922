package program

import (
	"fmt"
	"io"
	"sync"
)

// Options say how programs are rewritten.
type Options struct {
	// Unfused leaves each call as it was recorded.
	Unfused bool
	// Inference allows rewriting that changes the last bits even on a back end that
	// is otherwise exact.
	Inference bool
	// Listing, if not nil, receives each new program before and after each pass.
	Listing io.Writer
}

// Checking makes each pass be followed by a check of the program. Tests set it.
var Checking bool

type pass struct {
	name  string
	run   func(*program)
	fuses bool // it is left out under Options.Unfused
}

var passes = []pass{
	{"dead work", dropDeadWork, false},
	{"lift", lift, true},
	{"split", split, true},
	{"rename", rename, true},
	{"rows", expandRows, true},
	{"casts", simplifyCasts, true},
	{"dead work", dropDeadWork, true},
	{"copies", dropCopies, true},
	{"batchnorm", foldBatchNorms, true},
	{"epilogues", takeEpilogues, true},
	{"in place", writeInPlace, true},
	{"gates", readGatesInPlace, true},
	{"constants", inlineConstants, true},
	{"dead work", dropDeadWork, true},
	{"residuals", takeResiduals, true},
	{"curves", takeCurves, true},
	{"dead work", dropDeadWork, true},
	{"addends", takeAddends, true},
	{"bands", nestBands, true},
	{"remake", remakeProducts, true},
	{"strided", addStrided, true},
	{"rescale", rescale, true},
	{"group", groupLoops, true},
	{"recompute", recompute, true},
	{"dead work", dropDeadWork, true},
	{"group", groupLoops, true},
	{"fuse", fuse, true},
	{"batch", batchCasts, true},
	{"alternate", alternate, true},
	{"aside", setAside, true},
	{"overwrite", overwrite, true},
	{"memory", planMemory, false},
}

// listing keeps apart the programs of concurrent callers, who may share a writer.
var listing sync.Mutex

func (p *program) rewrite() {
	if p.Listing != nil {
		listing.Lock()
		defer listing.Unlock()
	}
	p.list("as recorded")
	for _, pass := range passes {
		if pass.fuses && p.Unfused {
			continue
		}
		pass.run(p)
		p.list("after " + pass.name)
		if !Checking {
			continue
		}
		if err := p.check(); err != nil {
			panic(fmt.Sprintf("spool: after the pass %q: %v", pass.name, err))
		}
	}
}
