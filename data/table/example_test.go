package table_test

import (
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/spoolml/spool/data/table"
	"github.com/spoolml/spool/tensor"
)

// The title, the semicolons and the decimal commas need no option.
func ExampleDecode() {
	all, err := table.Decode(strings.NewReader("Harvest\n\nFruit;Weight\napple;1,5\npear;\n"))
	if err != nil {
		log.Fatal(err)
	}
	weights, err := all.Numbers("weight")
	fmt.Println(all.Names(), weights, err)
	// Output: [Fruit Weight] [1.5 NaN] <nil>
}

func ExampleFit() {
	rows, err := table.Decode(strings.NewReader("colour,size,ripe\nred,3,yes\ngreen,1,no\n"))
	if err != nil {
		log.Fatal(err)
	}
	encoder, err := table.Fit(rows, "ripe")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(encoder.Categories[0].Values, encoder.Target.Values)

	// New rows are scaled and numbered as those were.
	others, err := table.Decode(strings.NewReader("size,colour\n4,red\n2,blue\n"))
	if err != nil {
		log.Fatal(err)
	}
	numbers, categories, err := encoder.Inputs(others)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(tensor.ToSlice[float32](numbers), tensor.ToSlice[int](categories))
	// Output:
	// [green red] [no yes]
	// [2 0] [1 2]
}

func ExampleWriteCSV() {
	if err := table.WriteCSV(os.Stdout, [][]string{{"note", "change"}, {"=1+1", "-2.5"}}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// note,change
	// '=1+1,-2.5
}
