package train

import (
	"github.com/spoolml/spool/data"
	"github.com/spoolml/spool/tensor"
)

// nextPlace returns the state at which the loader's next loop begins. That is not
// its own after a loop that was left early, as to look at one batch.
func nextPlace(loader *data.Loader) (state, error) {
	place, err := loader.State()
	if err == nil && tensor.Item[int](place["epoch"]) != loader.Epoch() {
		startOf(place, loader.Epoch())
	}
	return place, err
}

// rewound returns a copy of the loader that is at its very start.
func rewound(loader *data.Loader) (*data.Loader, error) {
	place, err := loader.State()
	if err != nil {
		return nil, err
	}
	startOf(place, 0)
	own := *loader
	return &own, own.Restore(place)
}

func startOf(place state, epoch int) {
	place["epoch"], place["offset"] = tensor.Scalar(int64(epoch)), tensor.Scalar(int64(0))
}

// batchesBefore estimates how many of an epoch's batches lie before a loader's place.
func batchesBefore(place state, batches int) int {
	offset, samples := tensor.Item[int](place["offset"]), max(tensor.Item[int](place["samples"]), 1)
	return offset * batches / samples
}
