package cudnn

import (
	"cmp"
	"embed"
	"io/fs"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
)

//go:embed kernels
var kernelFiles embed.FS

// A program is one specialisation of a kernel.
type program struct {
	file    string // in kernels/
	text    string // if not empty, generated source that stands in for the file's
	options string // the compiler's, separated by spaces
	entry   string // its name, with any template arguments
	defines string // separated by spaces: "T=float VECTOR=4"
	shared  int    // the most dynamic shared memory that a launch asks for, in bytes
}

// kernelHeaders holds the .cuh files, which any kernel may include.
var kernelHeaders = sync.OnceValue(func() map[string]string {
	headers := map[string]string{}
	names, _ := fs.Glob(kernelFiles, "kernels/*.cuh")
	for _, name := range names {
		headers[path.Base(name)] = kernelText(path.Base(name))
	}
	return headers
})

func kernelText(file string) string {
	text, err := kernelFiles.ReadFile("kernels/" + file)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// source returns what NVRTC needs to compile p for a compute capability.
func (p program) source(arch int) nvrtc.Source {
	// As options, the macros would reach NVRTC's built-in header too, which has a T of its own.
	var text strings.Builder
	for define := range strings.FieldsSeq(p.defines) {
		text.WriteString("#define " + strings.Replace(define, "=", " ", 1) + "\n")
	}
	if p.text == "" {
		p.text = kernelText(p.file)
	}
	text.WriteString("#line 1\n" + p.text)
	return nvrtc.Source{File: p.file, Text: text.String(), Headers: kernelHeaders(), Kernel: p.entry, Options: strings.Fields(p.options), Arch: arch}
}

// functions holds a card's loaded kernels. Sizes are arguments, so a user's code
// needs only so many, and none is ever dropped.
type functions struct {
	loaded  sync.Map // from any comparable key to a driver.Function
	modules sync.Map // from a program to a *module
}

// A module is a compiled file. All of its kernels that are no templates share it.
type module struct {
	mu     sync.Mutex // is held while it is compiled
	code   driver.Module
	symbol string // of a template's instance
}

// function returns p's kernel, compiling it at first use.
func (c *card) function(p program) driver.Function {
	return functionFor(c, p, func() program { return p })
}

// functionFor is function for a program whose text is not worth making on every
// call: describe runs only the first time that key is seen.
func functionFor[K comparable](c *card, key K, describe func() program) driver.Function {
	if f, ok := c.functions.loaded.Load(key); ok {
		return f.(driver.Function)
	}
	p := describe()
	m := c.module(p)
	c.lastBuild.Store(new(time.Now()))
	c.pin()
	defer c.unpin()
	f, err := m.code.Function(cmp.Or(m.symbol, p.entry))
	c.check(err)
	if p.shared > 0 {
		c.check(f.AllowShared(p.shared))
	}
	c.functions.loaded.Store(key, f)
	return f
}

func (c *card) module(p program) *module {
	if p.shared = 0; !strings.Contains(p.entry, "<") {
		p.entry = ""
	}
	known, _ := c.functions.modules.LoadOrStore(p, new(module))
	m := known.(*module)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.code == 0 {
		binary, err := nvrtc.CompileCached(c.cubins, p.source(c.info.Arch))
		kernel.Check(err)
		c.makeRoom()
		kernel.Check(c.with(func() (err error) {
			m.code, err = driver.LoadModule(binary.Image)
			return err
		}))
		m.symbol = binary.Symbol
	}
	return m
}

func (f *functions) unload() {
	for _, m := range f.modules.Range {
		if code := m.(*module).code; code != 0 {
			_ = code.Unload()
		}
	}
}

// launch queues a kernel whose one parameter is a struct laid out like T.
func launch[T any](b *backend, f driver.Function, config driver.Config, argument *T) {
	if b.dry() {
		return
	}
	b.pin()
	defer b.unpin()
	config.Overlap = config.Overlap && b.overlaps
	b.check(driver.Launch(b.stream, f, config, argument))
}
