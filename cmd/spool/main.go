// Spool reports on a machine and on checkpoints, and runs ONNX models.
//
// Usage:
//
//	spool doctor        list the processor, cards and libraries, and check that each device works
//	spool inspect FILE  list the tensors of a safetensors, PyTorch or .npy file
//	spool run [-device NAME] MODEL.onnx IN.safetensors OUT.safetensors
//	                    run a model on named inputs, and write its named outputs
package main

import (
	"fmt"
	"io"
	"os"
	"strings"
)

const usage = `usage:
  spool doctor        list the processor, cards and libraries, and check that each device works
  spool inspect FILE  list the tensors of a safetensors, PyTorch or .npy file
  spool run [-device NAME] MODEL.onnx IN.safetensors OUT.safetensors
                      run a model on named inputs, and write its named outputs
`

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

func run(args []string, stdout, stderr io.Writer) (status int) {
	var err error
	switch {
	case len(args) == 1 && args[0] == "doctor":
		err = doctor(stdout)
	case len(args) == 2 && args[0] == "inspect":
		err = inspect(stdout, args[1])
	case len(args) == 4 && args[0] == "run":
		err = runModel("cpu", args[1], args[2], args[3])
	case len(args) == 5 && args[0] == "run" && strings.HasPrefix(args[1], "-device="):
		err = runModel(strings.TrimPrefix(args[1], "-device="), args[2], args[3], args[4])
	case len(args) == 6 && args[0] == "run" && args[1] == "-device":
		err = runModel(args[2], args[3], args[4], args[5])
	case len(args) == 1 && (args[0] == "help" || args[0] == "-h" || args[0] == "--help"):
		fmt.Fprint(stdout, usage)
	default:
		fmt.Fprint(stderr, usage)
		return 2
	}
	if err != nil {
		fmt.Fprintln(stderr, err)
		return 1
	}
	return 0
}
