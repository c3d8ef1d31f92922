package main

import (
	"testing"

	"github.com/spoolml/spool/examples/internal/traintest"
)

func TestUnderMPI(t *testing.T) {
	traintest.MatchAlone(t, run, "-data", "../../data/mnist/sample", "-size", "12", "-limit", "13", "-batch", "7", "-lr", "0.001")
}
