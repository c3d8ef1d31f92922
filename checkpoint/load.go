package checkpoint

import (
	"context"
	"strconv"

	"github.com/spoolml/spool/autograd"
	"github.com/spoolml/spool/internal/errctx"
	"github.com/spoolml/spool/internal/exec"
	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// Load sets the model's parameters and buffers from any file that [Read] takes:
// all of them or, on an error, none. Each keeps its identity, device and type.
//
// Unless [WithPartial] is given, the keys and shapes must be the model's, or the
// error is a [*Mismatch] that lists every difference. A missing
// num_batches_tracked keeps its value, one name is enough for a tied tensor, and
// training state that no [WithState] asks for is passed over.
//
// Weights are found under a PyTorch file's "state_dict", "model_state_dict",
// "model" or "net", or else in its only dictionary that has the model's names, and
// behind a "module." or "_orig_mod." on every key. An optimizer that is given to
// [WithState] takes the state_dict of PyTorch's optimizer from such a file.
func Load(path string, model any, opts ...LoadOption) error {
	f, err := Read(path)
	if err != nil {
		return err
	}
	return f.load("loading "+path, model, opts)
}

// Load is the function [Load] for a file that has been read already.
func (f *File) Load(model any, opts ...LoadOption) error {
	return f.load("loading a checkpoint", model, opts)
}

func (f *File) load(what string, model any, opts []LoadOption) (err error) {
	defer errctx.Add(&err, what)
	defer kernel.Catch(&err)
	var s settings
	for _, opt := range kernel.Options(opts) {
		opt.applyLoad(&s)
	}
	if err := f.checkVersion(); err != nil {
		return err
	}
	params, parts, err := contents(model, s.parts)
	if err != nil {
		return err
	}
	weights, renames, err := f.weights(params, s.renames)
	if err != nil {
		return err
	}
	values, mismatch, err := f.match(params, weights)
	if err != nil {
		return err
	}
	f.explain(mismatch, params, len(values))
	if s.report != nil {
		*s.report = *mismatch
	}
	if len(params) > 0 && !mismatch.empty() && (!s.partial || len(values) == 0) {
		return mismatch
	}

	// All that can run out of memory or be refused comes before the first write.
	staged := map[*autograd.Param]*tensor.Tensor{}
	for p, x := range values {
		if staged[p], err = stage(p, x); err != nil {
			return err
		}
		defer staged[p].Release()
	}
	if err := f.restore(parts, params, renames, s.partial); err != nil {
		return err
	}
	for p, x := range staged {
		if err := p.Set(x); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) checkVersion() error {
	text, ok := f.Metadata[versionKey]
	switch v, err := strconv.Atoi(text); {
	case !ok:
	case err != nil || v < 1:
		return badf("%s is %.40q, which is no version", versionKey, text)
	case v > version:
		return badf("the file has format version %d, and this Spool reads up to version %d: upgrade it", v, version)
	}
	return nil
}

// stage returns x on p's device, for the caller to release.
func stage(p *autograd.Param, x *tensor.Tensor) (staged *tensor.Tensor, err error) {
	err = exec.Run(context.Background(), p.Value().Device(), func(c *exec.Context) error {
		c.Place().Layer = p.Name()
		o := c.Begin("Load", p.Value())
		staged = o.End(o.Import(x)).Retain()
		return nil
	})
	return staged, err
}
