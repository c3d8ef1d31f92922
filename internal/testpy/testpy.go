// Package testpy runs tests' scripts with the Python that SPOOL_PYTHON names.
package testpy

import (
	"os"
	"os/exec"
	"testing"
)

// Need skips the test unless there is a Python to run.
func Need(t testing.TB) {
	t.Helper()
	if os.Getenv("SPOOL_PYTHON") == "" {
		t.Skip("set SPOOL_PYTHON to a Python with torch, torchvision, safetensors, onnx, onnxruntime and tensorboard")
	}
}

// Run runs a script, and fails the test if it fails.
func Run(t testing.TB, script string, args ...string) {
	t.Helper()
	Need(t)
	out, err := exec.CommandContext(t.Context(), os.Getenv("SPOOL_PYTHON"), append([]string{script}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}
