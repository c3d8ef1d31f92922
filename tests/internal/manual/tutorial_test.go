package manual_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/expect"
)

func write(t *testing.T, path string, content []byte) {
	t.Helper()
	expect.OK(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, content, 0o666)))
}

// otherModule returns the folder of a module that uses this one, as a user's would,
// and a function that runs a command there. It moves the test to the repository's folder.
func otherModule(t *testing.T, name string) (dir string, run func(command ...string) string) {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("needs the go command")
	}
	t.Chdir(root)
	const ours = "github.com/spoolml/spool"
	here, err1 := os.Getwd()
	mod, err2 := os.ReadFile("go.mod")
	sum, err3 := os.ReadFile("go.sum")
	expect.OK(t, errors.Join(err1, err2, err3))
	dir, mod = t.TempDir(), bytes.Replace(mod, []byte(ours), []byte(name), 1)
	write(t, filepath.Join(dir, "go.mod"), fmt.Appendf(mod, "\nrequire %s v0.0.0\n\nreplace %[1]s => %q\n", ours, here))
	write(t, filepath.Join(dir, "go.sum"), sum)
	return dir, func(command ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%q: %v\n%s", command, err, out)
		}
		return string(out)
	}
}

// stripes returns a noisy picture of upright or level ones.
func stripes(t *testing.T, rng *rand.Rand, class string) []byte {
	img, width := image.NewGray(image.Rect(0, 0, 40+rng.IntN(20), 48)), 3+rng.IntN(4)
	for i := range img.Pix {
		at := map[string]int{"upright": i % img.Stride, "level": i / img.Stride}[class]
		img.Pix[i] = uint8(at/width%2*150 + rng.IntN(100))
	}
	var file bytes.Buffer
	expect.OK(t, png.Encode(&file, img))
	return file.Bytes()
}

func TestTutorial(t *testing.T) {
	if testing.Short() {
		t.Skip("builds two programs, and trains")
	}
	dir, run := otherModule(t, "pets")
	page, err := os.ReadFile("docs/tutorial.md")
	expect.OK(t, err)
	for _, file := range regexp.MustCompile("(?s)as `(\\S+)`:\n\n```go\n(.*?)```").FindAllSubmatch(page, -1) {
		write(t, filepath.Join(dir, string(file[1])), file[2])
	}
	learn, err := os.ReadFile(filepath.Join(dir, "learn", "main.go"))
	expect.OK(t, err)
	body := regexp.MustCompile(`(?s)func main.*?\n}\n`).Find(learn)
	if lines := len(regexp.MustCompile(`(?m)^.`).FindAll(body, -1)) - bytes.Count(body, []byte("check(err)")); lines > 25 {
		t.Errorf("the training program has %d lines beside its checks, and should have at most 25", lines)
	}
	rng, classes := rand.New(rand.NewPCG(1, 2)), []string{"upright", "level"}
	for i := range 100 {
		write(t, filepath.Join(dir, "photos", classes[i%2], fmt.Sprint(i, ".png")), stripes(t, rng, classes[i%2]))
	}
	run("go", "build", "-ldflags=-s", "-o", "bin/", "./learn", "./serve")
	for _, want := range []string{"epoch 20/20: ", "resuming from"} {
		if out := run(filepath.Join(dir, "bin", "learn")); !strings.Contains(out, want) {
			t.Fatalf("want %q in:\n%s", want, out)
		}
	}

	server := exec.CommandContext(t.Context(), filepath.Join(dir, "bin", "serve"), "-addr", "127.0.0.1:0")
	server.Dir, server.Stderr = dir, os.Stderr
	out, err := server.StdoutPipe()
	expect.OK(t, errors.Join(err, server.Start()))
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it
	line, err := bufio.NewReader(out).ReadString('\n')
	expect.OK(t, err)
	for i := range 6 {
		response, err := http.Post(strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), "image/png", bytes.NewReader(stripes(t, rng, classes[i%2])))
		expect.OK(t, err)
		answer, err := io.ReadAll(response.Body)
		if expect.OK(t, errors.Join(err, response.Body.Close())); string(answer) != classes[i%2]+"\n" {
			t.Errorf("%s stripes are taken for %q", classes[i%2], answer)
		}
	}
}

// A page's opening program is followed by the last line that it prints.
var opening = regexp.MustCompile("(?s)\\A[^`]*(?:`[^`]+`[^`]+)*```go\npackage main\n(.*?)```\n\nIts last line is `([^`]+)`")

func TestPagesOpenWithAProgramThatRuns(t *testing.T) {
	if testing.Short() {
		t.Skip("builds a program")
	}
	dir, run := otherModule(t, "pages")
	// Each becomes a package of one program, since linking takes longer than running.
	want, imports, cases := map[string]string{}, "", ""
	for _, name := range []string{
		"training", "data", "images", "tables", "checkpoints", "optimizers", "distributed", "interop",
		"gradients", "attention", "recurrent", "batchnorm", "pytorch", "extending",
	} {
		page, err := os.ReadFile(filepath.Join("docs", name+".md"))
		expect.OK(t, err)
		found := opening.FindStringSubmatch(string(page))
		if found == nil {
			t.Fatalf("%s.md does not open with a program and its last line", name)
		}
		write(t, filepath.Join(dir, name, "page.go"), fmt.Appendf(nil, "package %s\n%s\nvar Main = main\n", name, found[1]))
		want[name] = found[2]
		imports += fmt.Sprintf("import \"pages/%s\"\n", name)
		cases += fmt.Sprintf("case %q: %[1]s.Main()\n", name)
	}
	write(t, filepath.Join(dir, "main.go"), fmt.Appendf(nil, "package main\nimport \"os\"\n%s\nfunc main() {\nswitch os.Args[1] {\n%s}\n}\n", imports, cases))
	run("go", "build", "-ldflags=-s", "-o", "bin/", ".")
	for name, last := range want {
		if out := run(filepath.Join(dir, "bin", "pages"), name); !strings.HasSuffix("\n"+out, "\n"+last+"\n") {
			t.Errorf("%s.md says that it ends with %q, and it printed:\n%s", name, last, out)
		}
	}
}

// Their own tests compile the examples. Elsewhere, only an import can fail.
func TestExamplesWorkInAnotherModule(t *testing.T) {
	dir, run := otherModule(t, "copies")
	expect.OK(t, errors.Join(os.CopyFS(dir, os.DirFS("examples")), os.RemoveAll(filepath.Join(dir, "internal"))))
	run("go", "list", "-deps", "./...")
}
