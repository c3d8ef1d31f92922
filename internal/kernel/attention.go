package kernel

import "github.com/spoolml/spool/tensor"

// Attention is Y = dropout(softmax(Scale·Q·Kᵀ + Bias))·V for each head, without
// ever holding all the scores. They are computed in the Wide type.
//
// The kernel writes Y, LogSumExp, Residue and Kept, and reads the rest.
type Attention struct {
	// Q is [batch, heads, queries, features], K [batch, groups, keys, features], V
	// [batch, groups, keys, values] and Y [batch, heads, queries, values]. Head h
	// is in group h/(heads/groups). They have one float type, stride 1 on the last
	// axis, and any other strides.
	Q, K, V, Y *tensor.Tensor
	// Bias, of the Wide type, and the bool Blocked are [batch, heads, queries, keys],
	// with any strides. Either may be nil.
	Bias, Blocked *tensor.Tensor
	// Query i sees no key beyond i + Reach, which is from −queries to keys − 1.
	Reach int
	Scale float64

	// Dropout, from 0 to below 1, is the share of weights to drop: those that the
	// Dropout kernel would draw from State for a contiguous tensor of them all.
	// State is only read: the caller has advanced the generator's own. Without dropout it is nil.
	Dropout float64
	State   *tensor.Tensor
	// Kept, if not nil, is KeptBytes of room in which a back end may note the draws, so
	// that its gradient need not repeat them.
	Kept *tensor.Tensor

	// LogSumExp is that of each query's scores, contiguous [batch, heads, queries]
	// of the Wide type, or nil if no gradient will be wanted. It is −Inf for a query
	// that sees no key, whose row of Y is zeros. Residue, present if both it and Bias
	// are, is what rounding took from it: all that matters, under a bias of −1e9.
	LogSumExp, Residue *tensor.Tensor
}

// Causal reports whether Reach hides any key.
func (a *Attention) Causal() bool { return a.Reach < a.K.Dim(2)-1 }

// KeptBytes is a bit for each weight, with the queries counted in eights and the keys in sixteens.
func (a *Attention) KeptBytes() int {
	return a.Q.Dim(0) * a.Q.Dim(1) * ((a.Q.Dim(2) + 7) / 8) * ((a.K.Dim(2) + 15) / 16) * 16
}

// AttentionGrad is Attention's adjoint. It writes DQ, DK, DV and DBias, and reads
// DY and the tensors of the forward call.
type AttentionGrad struct {
	Attention
	// Each has the type and shape of its namesake, stride 1 on the last axis, and any
	// other strides. Only DBias, which is contiguous, may be nil.
	DY, DQ, DK, DV, DBias *tensor.Tensor
}
