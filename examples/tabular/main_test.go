package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spoolml/spool/examples/internal/traintest"
)

var tabular = traintest.Example(run)

func file(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "table.csv")
	if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

// result returns the number on a run's last line.
func result(t *testing.T, name string, args ...string) (value float64) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(tabular.Run(t, args...)), "\n")
	if _, err := fmt.Sscanf(lines[len(lines)-1], "test "+name+": %g", &value); err != nil {
		t.Fatalf("%q: %v", lines, err)
	}
	return value
}

func TestPenguins(t *testing.T) {
	out := t.TempDir()
	accuracy := result(t, "accuracy", "-epochs", "5", "-out", out)
	german := file(t, "\ufeffPinguine\r\n\r\n"+strings.NewReplacer(",", ";", ".", ",", "\n", "\r\n").Replace(penguins))
	if again := result(t, "accuracy", "-epochs", "5", "-data", german, "-target", "Species"); accuracy < 0.95 || again != accuracy {
		t.Errorf("the accuracy is %v, and %v for the same table as a German spreadsheet saves it", accuracy, again)
	}
	rows := file(t, "sex,year,island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g\nmale,2008,Biscoe,50,15.5,225,5600\n,2009,Atlantis,37,18.5,186,\n")
	if got := tabular.Run(t, "-out", out, "-predict", rows); got != "species\nGentoo\nAdelie\n" {
		t.Errorf("predicted %q", got)
	}
	tabular.Refuse(t, "trained with data-sha256", "-epochs", "5", "-out", out, "-resume", "-target", "island")

	// Always giving the mean would be 800 g off.
	if grams := result(t, "RMSE", "-epochs", "10", "-target", "body_mass_g"); grams < 200 || grams > 400 {
		t.Errorf("the masses are %v g off", grams)
	}
}

func TestOnlyNumbersOrOnlyCategories(t *testing.T) {
	for _, rows := range []string{"1.5,a\n-2,b\n", "red,1\nblue,0\n"} {
		if accuracy := result(t, "accuracy", "-epochs", "10", "-target", "y", "-data", file(t, "x,y\n"+strings.Repeat(rows, 100))); accuracy != 1 {
			t.Errorf("%q: the accuracy is %v", rows, accuracy)
		}
	}
}

func TestTextThatNeverRepeatsIsPointedOut(t *testing.T) {
	text := "mass,y\n"
	for i := range 20 {
		text += fmt.Sprintf("%d kg,%d\n", 10+i, i%2)
	}
	if out := tabular.Run(t, "-data", file(t, text), "-target", "y", "-epochs", "1"); !strings.Contains(out, "note: mass has text such as") {
		t.Errorf("it printed:\n%s", out)
	}
}

func TestRefusals(t *testing.T) {
	doubtful := file(t, "x;y\n1.234;a\n2;b\n3;a\n")
	tabular.Refuse(t, `-target: one of ["x" "y"]`, "-data", doubtful)
	tabular.Refuse(t, "say which with -decimal", "-data", doubtful, "-target", "y")
	tabular.Run(t, "-data", doubtful, "-target", "y", "-decimal", ",", "-epochs", "1")
	titled := file(t, "Survey\tfinal\nx\ty\n"+strings.Repeat("red\ta\nblue\tb\n", 3))
	tabular.Refuse(t, "line 2 is the header, say so with -header-line", "-data", titled, "-target", "y")
	tabular.Run(t, "-data", titled, "-target", "y", "-header-line", "2", "-separator", `\t`, "-epochs", "1")
	tabular.Refuse(t, `y is "a" in every row`, "-data", file(t, "x,y\n1,a\n2,a\n3,a\n"), "-target", "y")
	tabular.Refuse(t, "needs -out", "-predict", doubtful)
}
