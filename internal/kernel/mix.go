package kernel

import "github.com/spoolml/spool/tensor"

// Mix sets row i of Y to the sum over k of Weights[k, i] times row Places[k, i] of Table.
// All are contiguous matrices. The places are int64 and in range, and the rest are all float32 or all float64.
type Mix struct {
	Y, Table, Places, Weights *tensor.Tensor
	DTable, DWeights          *tensor.Tensor // for MixGrad
}

// A Mixer interpolates between rows in one pass, where lookups and products would take several.
type Mixer interface {
	Mix(*Mix)
	// MixGrad adds to DTable and writes DWeights, from dy in Y. It gives the same bits on every run.
	MixGrad(*Mix)
}
