package cudnn

import (
	"time"

	"github.com/spoolml/spool/internal/cuda/driver"
	"github.com/spoolml/spool/internal/store"
)

// An Option changes how [Open] sets up a device.
type Option func(*options)

type options struct {
	tuning        time.Duration // 0 for none
	deterministic bool
	tf32          bool
	engine        Engine
	borrowed      *driver.Stream
}

// WithTuning times the candidate engines for each new shape of convolution,
// matrix product and BatchNorm, and uses the fastest. A compiled step does that
// unasked, except under [WithDeterminism]; this extends it to every call. No candidate is started
// once a shape has had its budget; a few hundred milliseconds suit most.
// Winners are remembered on disk, by card and library versions.
func WithTuning(budget time.Duration) Option { return func(o *options) { o.tuning = budget } }

// WithDeterminism keeps to engines that give the same bits on every run, on one
// kind of card and one version of the libraries. Under [WithTuning] that holds
// for as long as the remembered winners are kept.
func WithDeterminism() Option { return func(o *options) { o.deterministic = true } }

// WithTF32 lets float32 convolutions and matrix products use the tensor cores,
// which round their inputs to 10 bits of mantissa.
func WithTF32() Option { return func(o *options) { o.tf32 = true } }

// An Engine is one of the implementations of BatchNorm, attention and dropout.
type Engine string

// The engines.
const (
	// EngineAuto takes the first of the others that accepts a call or, in a
	// compiled step and under [WithTuning], the fastest.
	EngineAuto Engine = ""
	// EngineGraph is cuDNN's fused graph engines.
	EngineGraph Engine = "cudnn-graph"
	// EngineClassic is cuDNN's BatchNormalization and Dropout calls.
	EngineClassic Engine = "cudnn-classic"
	// EngineSpool is Spool's own kernels, which accept every call.
	EngineSpool Engine = "spool"
)

// WithEngine uses e for every call that it accepts.
func WithEngine(e Engine) Option { return func(o *options) { o.engine = e } }

// WithStream queues the device's work on another library's CUstream or
// cudaStream_t, which must belong to the card's primary context (as all of the
// CUDA runtime's do) and outlive the device. 0 is the default stream.
func WithStream(stream uintptr) Option {
	return func(o *options) { o.borrowed = new(driver.Stream(stream)) }
}

func (o *options) validate() error {
	if o.tuning < 0 {
		return store.Invalid("the tuning budget %v is negative", o.tuning)
	}
	switch o.engine {
	case EngineAuto, EngineGraph, EngineClassic, EngineSpool:
		return nil
	default:
		return store.Invalid("unknown engine %q: the engines are %q, %q and %q", o.engine, EngineGraph, EngineClassic, EngineSpool)
	}
}
