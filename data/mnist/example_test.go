package mnist_test

import (
	"context"
	"fmt"
	"io"

	"github.com/spoolml/spool/data/mnist"
)

func ExampleLoad() {
	train, test, err := mnist.Load(context.Background(), "", io.Discard)
	fmt.Println(train.X.Shape(), test.Len(), err)
	// Output: [10000 1 28 28] 2000 <nil>
}
