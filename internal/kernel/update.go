package kernel

import "github.com/spoolml/spool/tensor"

// Update is one step of a PyTorch optimizer, for parameters of one float type,
// float32 or float64.
type Update struct {
	Rule
	Params []ParamUpdate
	// Rate is the learning rate, a float64 scalar on the device.
	Rate *tensor.Tensor
	// Guard, a float64 scalar, cancels the step, counters included, unless it is finite.
	Guard *tensor.Tensor
	// Skips, an int64 scalar, gains 1 if Guard cancels the step.
	Skips *tensor.Tensor
}

// A ParamUpdate is one parameter's part of an Update. All but Step are dense in
// Value's layout. State starts at zero, but for Adagrad's initial sum.
type ParamUpdate struct {
	Value, Grad *tensor.Tensor
	// State holds, by method, and nil where the Rule does not call for one:
	//
	//	SGD      momentum_buffer
	//	Adam     exp_avg, exp_avg_sq, max_exp_avg_sq
	//	RMSprop  square_avg, momentum_buffer, grad_avg
	//	Adagrad  sum
	State [3]*tensor.Tensor
	// Step is an int64 scalar: the steps taken before this one. Update adds 1.
	Step *tensor.Tensor
}

// A Method is a family of update rules.
type Method uint8

// The methods.
const (
	SGD Method = iota
	Adam
	RMSprop
	Adagrad
)

// A Rule is a method with its settings, which mean what PyTorch's do.
type Rule struct {
	Method      Method
	WeightDecay float64
	Decoupled   bool // Adam: decay the weights themselves, as AdamW does
	Maximize    bool

	Momentum  float64 // SGD, RMSprop
	Dampening float64 // SGD; on step 0 the buffer is the gradient itself
	Nesterov  bool    // SGD

	Beta1, Beta2 float64 // Adam; Beta2 is also RMSprop's alpha
	Eps          float64 // all but SGD
	AMSGrad      bool    // Adam
	Centered     bool    // RMSprop
	RateDecay    float64 // Adagrad
}
