package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spoolml/spool"
	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/ops"
	"github.com/spoolml/spool/ops/cudnn"
	"github.com/spoolml/spool/tensor"
)

// auto is the flag's name for cudnn.EngineAuto.
const auto = "auto"

type bench struct {
	config
	out        *json.Encoder
	log        io.Writer
	devices    map[string]tensor.Device // by engine
	bytesPerMs float64
}

// A row is a line of the output.
type row struct {
	Workload string  `json:"workload"`
	Batch    int     `json:"batch,omitempty"`
	Shape    []int   `json:"shape,omitempty"`
	DType    string  `json:"dtype"`
	Layout   string  `json:"layout"`
	FloorMs  float64 `json:"floor_ms,omitempty"`
	Mode     string  `json:"mode"`
	Ms       float64 `json:"ms"`
	FirstS   float64 `json:"first_s,omitempty"`   // the first step, with its compiling
	PeakMiB  int64   `json:"peak_mib,omitempty"`  // of a GPU's memory
	FirstMiB int64   `json:"first_mib,omitempty"` // the same in the first step, with its timing of engines
	RSSMiB   int64   `json:"rss_mib,omitempty"`   // the process's peak, on a CPU
	GFlops   float64 `json:"gflop_per_s,omitempty"`
	Engine   string  `json:"engine,omitempty"` // that was asked for
	Ran      string  `json:"ran,omitempty"`    // the engines that took the calls
	Tuned    bool    `json:"tuned,omitempty"`
	TF32     bool    `json:"tf32,omitempty"`
}

// open returns a device that prefers an engine. A GPU's is kept, with its plans;
// a CPU's is new each time, so that no trial is charged for another's memory.
func (b *bench) open(engine string) (tensor.Device, error) {
	if !b.gpu() {
		if err := b.close(); err != nil {
			return nil, err
		}
		debug.FreeOSMemory()
	}
	if dev, ok := b.devices[engine]; ok {
		return dev, nil
	}
	var opts []cudnn.Option
	if engine != auto {
		opts = append(opts, cudnn.WithEngine(cudnn.Engine(engine)))
	}
	if b.tune {
		opts = append(opts, cudnn.WithTuning(b.budget))
	}
	if b.tf32 {
		opts = append(opts, cudnn.WithTF32())
	}
	dev, err := spool.Open(b.device, opts...)
	if err == nil {
		b.devices[engine] = dev
	}
	return dev, err
}

func (b *bench) close() (err error) {
	for _, dev := range b.devices {
		err = errors.Join(err, dev.Close())
	}
	clear(b.devices)
	return err
}

// measure runs a trial and prints its row.
func (b *bench) measure(t trial) (err error) {
	r := row{Workload: t.name, Batch: t.shape[0], DType: t.dtype.String(), Layout: t.layout, Mode: t.mode}
	if b.gpu() {
		r.Tuned, r.TF32 = b.tune, b.tf32
		if t.engine != auto || t.name == "bn" {
			r.Engine = t.engine
		}
	}
	if t.name == "start" {
		r.Ms, err = b.timeStart(t.format)
	} else {
		err = b.timeJob(t, &r)
	}
	if err != nil {
		return err
	}
	switch t.name {
	case "bn":
		bytes := t.shape[0] * t.shape[1] * t.shape[2] * t.shape[3] * t.dtype.Size()
		r.Batch, r.Shape, r.FloorMs = 0, t.shape, round(5*float64(bytes)/b.bytesPerMs)
	case "infer":
		r.Batch, r.Shape = 0, t.shape
	case "matmul":
		r.Batch, r.Shape = 0, t.shape
		r.GFlops = math.Round(2e-6 * float64(t.shape[0]) * float64(t.shape[1]*t.shape[1]) / r.Ms)
	}
	r.Ms = round(r.Ms)
	return b.out.Encode(r)
}

func round(ms float64) float64 { return math.Round(ms*1e4) / 1e4 }

func (b *bench) timeJob(t trial, r *row) error {
	dev, err := b.open(t.engine)
	if err != nil {
		return err
	}
	j, err := newJob(dev, t)
	if err != nil {
		return err
	}
	defer j.release()
	// The first step plans and tunes, and gives the loss that must be beaten.
	dev.ResetPeak()
	start := time.Now()
	if err := errors.Join(j.take(), dev.Synchronize()); err != nil {
		return err
	}
	r.FirstS = math.Round(100*time.Since(start).Seconds()) / 100
	if b.gpu() {
		r.FirstMiB = dev.Memory().Peak >> 20
	}
	if err := j.observe(); err != nil {
		return err
	}
	if b.gpu() && t.mode == "eager" {
		if err := settle(func() (float64, error) { return medianMs(dev, true, j.take, j.observe) }); err != nil {
			return err
		}
	}
	dev.ResetPeak()
	resetPeakRSS()
	if r.Ms, err = medianMs(dev, b.gpu(), j.take, j.observe); err != nil {
		return err
	}
	if b.gpu() {
		r.PeakMiB = dev.Memory().Peak >> 20
	} else {
		r.RSSMiB = peakRSS() >> 20
	}
	if !b.unchecked {
		if err := j.check(); err != nil {
			return err
		}
	}
	if !b.profile && r.Engine == "" {
		return nil
	}
	j.compiled.Release()
	profile, err := j.profile()
	if err != nil {
		return err
	}
	if r.Engine != "" {
		r.Ran = normEngines(profile)
	}
	if b.profile {
		_, err = fmt.Fprintf(b.log, "%s %v %v, one %s step\n%v\n", t.name, t.shape, t.format, t.mode, profile)
	}
	return err
}

// normEngines names the engines that ran BatchNorm, since a forced one may refuse.
func normEngines(p *autograd.Profile) string {
	var names []string
	for _, e := range p.Events() {
		if strings.HasPrefix(e.Op, "BatchNorm") && e.Engine != "" && !slices.Contains(names, e.Engine) {
			names = append(names, e.Engine)
		}
	}
	return strings.Join(names, "+")
}

// settle repeats a measurement until four in a row bring no gain, which takes over a second.
// Eager calls on a GPU start on stand-ins, while faster engines are built in the background.
func settle(measure func() (ms float64, err error)) error {
	for best, stale := math.Inf(1), 0; stale < 4; {
		ms, err := measure()
		if err != nil {
			return err
		}
		if stale++; ms < 0.99*best {
			best, stale = ms, 0
		}
	}
	return nil
}

// medianMs warms step up, and returns its median time over seven rounds of at
// least one call and about 50 ms. It calls between after each round, untimed.
func medianMs(dev tensor.Device, gpu bool, step, between func() error) (float64, error) {
	timed := func(calls int) (float64, error) {
		start := time.Now()
		for range calls {
			if err := step(); err != nil {
				return 0, err
			}
		}
		if err := dev.Synchronize(); err != nil {
			return 0, err
		}
		ms := time.Since(start).Seconds() * 1e3 / float64(calls)
		return ms, between()
	}
	warmUp := 2
	if gpu {
		warmUp = 5
	}
	if _, err := timed(warmUp); err != nil {
		return 0, err
	}
	once, err := timed(1)
	if err != nil {
		return 0, err
	}
	rounds := make([]float64, 7)
	for i := range rounds {
		if rounds[i], err = timed(max(1, int(50/max(once, 1e-3)))); err != nil {
			return 0, err
		}
	}
	return median(rounds), nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// copyBandwidth returns the bytes read and written in a millisecond by a copy
// that no cache can hold.
func copyBandwidth(dev tensor.Device, gpu bool) (bytesPerMs float64, err error) {
	n := 1 << 26
	if gpu {
		n = 1 << 29
	}
	err = ops.Run(context.Background(), dev, func(c *ops.Context) error {
		src, dst := ops.Uniform(c, ops.NewGenerator(1), tensor.Float32, 0, 1, n), ops.Full(c, tensor.Float32, 0, n)
		ms, err := medianMs(dev, gpu, func() error { ops.Copy(c, dst, src); return nil }, func() error { return nil })
		bytesPerMs = 8 * float64(n) / ms
		return err
	})
	return bytesPerMs, err
}

// takeFirstStep is the process that timeStart times. It prints a line when done.
func (b *bench) takeFirstStep(f format) error {
	dev, err := b.open(auto)
	if err != nil {
		return err
	}
	j, err := newJob(dev, trial{name: "mnist", shape: b.shapes(workloads["mnist"])[0], format: f})
	if err != nil {
		return err
	}
	defer j.release()
	if err := errors.Join(j.eager(), j.observe()); err != nil {
		return err
	}
	return b.out.Encode("done")
}

// timeStart returns the median time to a new process's first step. One more
// process goes first, to fill the caches on disk.
func (b *bench) timeStart(f format) (float64, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	times := make([]float64, 4)
	for i := range times {
		cmd := exec.Command(self, "-first-step", "-device", b.device, "-formats", f.String(),
			fmt.Sprint("-batch=", b.batch), fmt.Sprint("-tune=", b.tune), fmt.Sprint("-tf32=", b.tf32))
		cmd.Stderr = b.log
		stdout, err := cmd.StdoutPipe()
		if err != nil {
			return 0, err
		}
		start := time.Now()
		if err := cmd.Start(); err != nil {
			return 0, err
		}
		_, err = bufio.NewReader(stdout).ReadString('\n')
		times[i] = time.Since(start).Seconds() * 1e3
		if err := errors.Join(cmd.Wait(), err); err != nil {
			return 0, err
		}
	}
	return median(times[1:]), nil
}

// resetPeakRSS restarts Linux's record of the process's peak resident memory.
// Where that is refused, the peak covers the earlier trials too.
func resetPeakRSS() { _ = os.WriteFile("/proc/self/clear_refs", []byte("5"), 0) }

// peakRSS returns that record in bytes, or 0 on other systems.
func peakRSS() int64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	_, _ = fmt.Sscan(rest, &kib)
	return kib << 10
}
