package tests_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const modulePath = "github.com/spoolml/spool"

// floors is the table of docs/architecture.md, lowest first. An entry covers
// the packages below its path too, and they may import each other.
var floors = [][]string{
	{"internal/layout", "internal/half", "internal/atomicfile", "internal/errctx", "internal/goid", "internal/shards", "internal/testpy", "internal/expect"},
	{"internal/store", "internal/cuda", "hub", "tokenizer"},
	{"tensor", "internal/mpi"},
	{"internal/kernel", "internal/trace"},
	{"internal/cpu"},
	{"ops/cpu", "ops/cudnn"},
	{"internal/program"},
	{"internal/exec"},
	{"ops"},
	{"autograd"},
	{"nn", "optim", "data", "metrics"},
	{"models", "checkpoint", "dist"},
	{"interop", "pretrained"},
	{"."},
	{"train"},
	{"internal/testdev", "internal/teststep"},
	{"examples", "cmd", "bench", "tests"},
}

func floorOf(t *testing.T, pkg string) (level int, entry string) {
	for level, entries := range floors {
		for _, entry := range entries {
			if pkg == entry || strings.HasPrefix(pkg, entry+"/") {
				return level, entry
			}
		}
	}
	t.Fatalf("package %s is on no floor", pkg)
	return 0, ""
}

// listPackages returns a field of `go list` for each package, by its path in the module.
func listPackages(t *testing.T, field string) map[string][]string {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs the go command")
	}
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, modulePath+"/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(strings.ReplaceAll(string(out), modulePath+"/", "./"), modulePath, "./.")) {
		paths := strings.Fields(line)
		packages[paths[0][2:]] = paths[1:]
	}
	return packages
}

func TestImportFloors(t *testing.T) {
	for pkg, imports := range listPackages(t, "Imports") {
		level, entry := floorOf(t, pkg)
		for _, path := range imports {
			if path, ours := strings.CutPrefix(path, "./"); ours {
				if below, other := floorOf(t, path); below >= level && other != entry && level < len(floors)-1 {
					t.Errorf("%s imports %s, which is not below it", pkg, path)
				}
			}
		}
	}
}

func TestCoreImportsAreLight(t *testing.T) {
	deps := listPackages(t, "Deps")
	for _, pkg := range []string{"tensor", "ops", "autograd", "nn", "optim", "models", "data", "metrics", "checkpoint", "dist", "."} {
		allowed := []string{"./", "golang.org/x/", "vendor/"}
		if pkg == "." || pkg == "dist" {
			allowed = append(allowed, "github.com/ebitengine/purego")
		} else if slices.Contains(deps[pkg], "./ops/cudnn") {
			t.Errorf("%s links the GPU back end", pkg)
		}
		if len(deps[pkg]) == 0 {
			t.Errorf("there is no package %s", pkg)
		}
		for _, dep := range deps[pkg] {
			host, _, _ := strings.Cut(dep, "/")
			if strings.Contains(host, ".") && !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(dep, prefix) }) {
				t.Errorf("%s links %s", pkg, dep)
			}
		}
	}
}

// A folder of one that did would not build in a user's module.
func TestExamplesImportNothingInternal(t *testing.T) {
	for pkg, imports := range listPackages(t, "Imports") {
		for _, path := range imports {
			if strings.HasPrefix(pkg, "examples/") && !strings.Contains(pkg, "internal") && strings.Contains(path, "internal") {
				t.Errorf("%s imports %s", pkg, path)
			}
		}
	}
}
