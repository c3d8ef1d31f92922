package hub_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spoolml/spool/checkpoint"
	"github.com/spoolml/spool/hub"
)

// This fetches 47 MB the first time. Package pretrained also builds the network that the tensors are for.
func ExampleOpen() {
	repo, err := hub.Open("timm/resnet18.tv_in1k")
	if err != nil {
		log.Fatal(err)
	}
	path, err := repo.Weights(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	file, err := checkpoint.Read(path)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(file.Tensors["fc.weight"].Shape())
}
