package cudnn

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/spoolml/spool/internal/cuda/blaslt"
	"github.com/spoolml/spool/internal/cuda/diskcache"
	"github.com/spoolml/spool/internal/cuda/dl"
	"github.com/spoolml/spool/internal/cuda/dnn"
	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/cuda/nvrtc"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/internal/store"
)

// ErrNoDevice says that there is no NVIDIA driver or no card, or that this build
// cannot use one. A card that lacks a library gives another error, which says
// what to install.
var ErrNoDevice = errors.New("no NVIDIA GPU")

// Open opens the card with the given index, counting from 0 among those that
// CUDA_VISIBLE_DEVICES shows. Each call gives a device with its own stream and
// memory.
func Open(index int, opts ...Option) (_ *Device, err error) {
	defer kernel.Catch(&err)
	c := &card{cubins: diskcache.Open("kernels"), winners: diskcache.Open("tuning")}
	for _, opt := range kernel.Options(opts) {
		opt(&c.options)
	}
	if err := c.validate(); err != nil {
		return nil, err
	}
	count, err := countCards()
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= count {
		return nil, store.Invalid("there is no cuda:%d: the cards are cuda:0 to cuda:%d", index, count-1)
	}
	if c.info, err = driver.GetDevice(index); err != nil {
		return nil, err
	}
	if err := c.open(); err != nil {
		return nil, fmt.Errorf("cuda:%d (%s): %w", index, c.info.Name, err)
	}
	return c.device, nil
}

func countCards() (int, error) {
	err := driver.Load()
	missing, notFound := errors.AsType[*dl.NotFoundError](err)
	if notFound && len(missing.Broken) == 0 || errors.Is(err, dl.ErrUnsupported) || driver.Is(err, driver.NoDevice) || driver.Is(err, driver.StubLibrary) {
		return 0, fmt.Errorf("%w: %w", ErrNoDevice, err)
	}
	if err != nil {
		return 0, fmt.Errorf("the NVIDIA driver is installed but does not start: %w", err)
	}
	count, err := driver.Count()
	if err == nil && count == 0 {
		err = ErrNoDevice
	}
	return count, err
}

// loadLibraries loads cuDNN, and then the other two for the same CUDA if there
// is a choice, since cuDNN will use them too. newest is the driver's CUDA version.
func loadLibraries(newest int) error {
	if err := dnn.Library.Load(); err != nil {
		return err
	}
	built := dnn.CUDAVersion() / 1000
	if built > newest/1000 {
		return fmt.Errorf("%s is built for CUDA %d, and the driver runs CUDA %d: update the driver, or install cuDNN for CUDA %[3]d (pip install nvidia-cudnn-cu%[3]d)",
			dnn.Library.Path(), built, newest/1000)
	}
	load := func(l *dl.Library) error {
		if l.Load(built) == nil {
			return nil
		}
		return l.Load(built, newest/1000)
	}
	return errors.Join(load(blaslt.Library), load(nvrtc.Library))
}

// checkCardAge refuses a card that cuDNN has dropped, which would otherwise fail at
// its first convolution, with no word of why.
func checkCardAge(arch, cudnn, cuda int) error {
	if arch >= 75 || cudnn < 91100 && cuda < 13000 {
		return nil
	}
	return fmt.Errorf("its compute capability is %d.%d, and cuDNN %d.%d for CUDA %d cannot use it: cuDNN 9.11 and CUDA 13 dropped the cards below 7.5. "+
		"Install cuDNN 9.10 for CUDA 12 (pip install 'nvidia-cudnn-cu12<9.11' nvidia-cuda-nvrtc-cu12)", arch/10, arch%10, cudnn/10000, cudnn/100%100, cuda/1000)
}

// leastShared is the shared memory that a block may have at compute capability 7.5.
const leastShared = 64 << 10

// contexts holds each card's primary context. Like the CUDA runtime, we keep it
// for the life of the process: the libraries hold on to kernels loaded into it.
var contexts = struct {
	sync.Mutex
	byOrdinal map[int]driver.Context
}{byOrdinal: map[int]driver.Context{}}

func primaryContext(info *driver.Device) (ctx driver.Context, err error) {
	contexts.Lock()
	defer contexts.Unlock()
	if ctx = contexts.byOrdinal[info.Ordinal]; ctx == 0 {
		ctx, err = info.Retain()
		contexts.byOrdinal[info.Ordinal] = ctx
	}
	return ctx, err
}

func (c *card) open() (err error) {
	if arch := nvrtc.PTXArch; arch != 0 && arch < c.info.Arch {
		c.info.Arch, c.info.MaxShared = arch, min(c.info.MaxShared, leastShared)
	}
	if c.info.Arch < 60 {
		return errors.New("its compute capability is below 6.0")
	}
	newest, err := driver.Version()
	if err != nil {
		return err
	}
	// CUDA graphs have had edges for overlapping kernels since 12.3.
	c.overlaps = c.info.Arch >= 90 && newest >= 12030
	if err := loadLibraries(newest); err != nil {
		return err
	}
	if err := checkCardAge(c.info.Arch, dnn.Version(), dnn.CUDAVersion()); err != nil {
		return err
	}
	if c.context, err = primaryContext(c.info); err != nil {
		return c.explain(err)
	}
	b := &backend{card: c, measured: c.tuning > 0}
	c.lastBuild.Store(new(time.Now()))
	c.building = make(chan struct{}, ceilDiv(runtime.GOMAXPROCS(0), 2))
	c.main, c.device = b, &Device{Seal: store.NewSeal(kernel.Backend(b)), b: b}
	b.alloc = store.NewAllocator(&store.Home{Device: c.device, Read: c.read}, &source{card: c})
	if err = c.with(c.start); err != nil {
		_ = c.close() // the first error is the one that explains
	}
	return err
}

// ticketBytes is the size of backend.tickets.
const ticketBytes = 16 << 10

// start makes what the device holds for its whole life.
func (c *card) start() (err error) {
	if c.main.stream, err = c.openStream(); err != nil {
		return err
	}
	if c.dnn, err = dnn.NewHandle(); err != nil {
		return err
	}
	c.atClose(c.dnn.Destroy)
	if err := c.dnn.SetStream(c.main.stream); err != nil {
		return err
	}
	if c.blas, err = blaslt.NewHandle(); err != nil {
		return err
	}
	c.atClose(c.blas.Destroy)
	if c.main.tickets, err = driver.Alloc(2 * ticketBytes); err != nil {
		return err
	}
	c.atClose(func() error { return driver.Free(c.main.tickets) })
	return errors.Join(c.main.stream.Memset(c.main.tickets, 0, 2*ticketBytes), c.startReads(), c.startUploads())
}

func (c *card) openStream() (driver.Stream, error) {
	if c.borrowed == nil {
		s, err := driver.NewStream()
		if err == nil {
			c.atClose(s.Destroy)
		}
		return s, err
	}
	if *c.borrowed == perThreadStream {
		return 0, store.Invalid("the per-thread default stream cannot be borrowed, as goroutines change threads")
	}
	ctx, err := c.borrowed.Context()
	if err == nil && ctx != c.context {
		return 0, store.Invalid("stream %#x is not in this card's primary context", uintptr(*c.borrowed))
	}
	return *c.borrowed, err
}

// perThreadStream is CU_STREAM_PER_THREAD.
const perThreadStream = 2

// Version returns the version of the cuDNN that is installed, as
// 10000·major + 100·minor + patch. It needs no card.
func Version() (int, error) {
	if err := dnn.Library.Load(); err != nil {
		return 0, err
	}
	return dnn.Version(), nil
}
