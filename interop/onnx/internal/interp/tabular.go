package interp

import (
	"math"

	"github.com/spoolml/spool/internal/kernel"
	"github.com/spoolml/spool/tensor"
)

// ml starts the names of the operators that scikit-learn's converter writes. Their numbers are attributes, and do not learn.
const ml = "ai.onnx.ml."

var tabular = map[string]operator{
	ml + "ArrayFeatureExtractor": extractFeatures, ml + "Imputer": impute, ml + "LabelEncoder": encodeLabels,
	ml + "ZipMap": func(c *call) *tensor.Tensor { return c.in(0) }, // a column for each key
	ml + "Scaler": func(c *call) *tensor.Tensor {
		return c.Mul(c.Sub(c.as(c.in(0), tensor.Float32), c.table("offset", 0)), c.table("scale", 1))
	},
	ml + "Binarizer": func(c *call) *tensor.Tensor { return c.like(c.Greater(c.in(0), c.table("threshold", 0))) },
	ml + "Normalizer": func(c *call) *tensor.Tensor {
		x := c.as(c.in(0), tensor.Float32)
		norm := c.Unsqueeze(choice(c, "norm", "MAX", map[string]reducer{"MAX": (*tape).Max, "L1": sumAbs, "L2": (*tape).Norm})(c.Tape, x, -1), -1)
		return c.Div(x, c.MaskedFill(norm, c.Not(norm), 1))
	},
	ml + "OneHotEncoder": func(c *call) *tensor.Tensor {
		hot := c.Equal(c.Unsqueeze(c.as(c.in(0), tensor.Int64), -1), c.table("cats_int64s"))
		if c.int("zeros", 1) == 0 && hot.Len() > 0 && !tensor.Item[bool](c.Min(c.Max(hot, -1))) {
			kernel.Failf("a value is in none of the categories")
		}
		return c.Cast(hot, tensor.Float32)
	},
	ml + "LinearRegressor":       func(c *call) *tensor.Tensor { return c.transformed(c.linearScores()) },
	ml + "TreeEnsembleRegressor": func(c *call) *tensor.Tensor { return c.transformed(c.forestScores()) },
	ml + "LinearClassifier":      func(c *call) *tensor.Tensor { return c.classify(c.linearScores(), "classlabels_ints", 0) },
	ml + "TreeEnsembleClassifier": func(c *call) *tensor.Tensor {
		shares := !c.forest.signed && c.text("post_transform", "NONE") == "NONE"
		return c.classify(c.forestScores(), "classlabels_int64s", either(shares, 1.0, 0))
	},
}

// table returns an attribute as a vector of int64 or float32. Without the attribute, it has the given values.
func (c *call) table(name string, otherwise ...float64) *tensor.Tensor {
	switch a := c.attrs[name]; {
	case len(a.Ints) > 0:
		return c.vector(a.Ints)
	case len(a.Floats) > 0:
		otherwise = a.Floats
	case len(otherwise) == 0:
		kernel.Failf("the attribute %s is missing", name)
	}
	return c.Input(tensor.FromSlice(mapped(otherwise, func(v float64) float32 { return float32(v) })))
}

// samples returns the first input with a row for each.
func (c *call) samples() *tensor.Tensor {
	if x := c.in(0); x.Rank() != 1 {
		return x
	}
	return c.Unsqueeze(c.in(0), 0)
}

func extractFeatures(c *call) *tensor.Tensor { return c.IndexSelect(c.samples(), -1, c.flat(c.in(1))) }

// matches is Equal, but that NaN matches NaN.
func (c *call) matches(a, b *tensor.Tensor) *tensor.Tensor {
	return c.Or(c.Equal(a, b), c.And(c.NotEqual(a, a), c.NotEqual(b, b)))
}

func impute(c *call) *tensor.Tensor {
	x := c.in(0)
	kind := either(x.DType().IsFloat(), "float", "int64")
	return c.Where(c.matches(x, c.table("replaced_value_"+kind, 0)), c.like(c.table("imputed_value_"+kind+"s")), x)
}

func encodeLabels(c *call) *tensor.Tensor {
	x := c.in(0)
	found := c.matches(c.Unsqueeze(x, -1), c.table(either(x.DType().IsFloat(), "keys_floats", "keys_int64s")))
	values, otherwise := "values_int64s", float64(c.int("default_int64", -1))
	if len(c.attrs[values].Ints) == 0 {
		values, otherwise = "values_floats", c.float("default_float", math.Copysign(0, -1))
	}
	y := c.Reshape(c.IndexSelect(c.table(values), 0, c.flat(c.ArgMax(found, -1))), x.Shape()...)
	return c.MaskedFill(y, c.Not(c.Max(found, -1)), otherwise)
}

func (c *call) linearScores() *tensor.Tensor {
	x, weights := c.as(c.samples(), tensor.Float32), c.table("coefficients")
	if x.Dim(1) == 0 || weights.Len()%x.Dim(1) != 0 {
		kernel.Failf("%d coefficients do not fit %d features", weights.Len(), x.Dim(1))
	}
	return c.Add(c.Linear(x, c.Reshape(weights, -1, x.Dim(1)), nil), c.table("intercepts", 0))
}

func (c *call) transformed(scores *tensor.Tensor) *tensor.Tensor {
	return choice(c, "post_transform", "NONE", map[string]unaryFunc{
		"NONE":     func(_ *tape, x *tensor.Tensor) *tensor.Tensor { return x },
		"LOGISTIC": (*tape).Sigmoid,
		"SOFTMAX":  func(t *tape, x *tensor.Tensor) *tensor.Tensor { return t.Softmax(x, 1) },
	})(c.Tape, scores)
}

// classify gives the best class's label, and the scores. Of two classes only the second may
// have a score, and then the first's is what that leaves of a total.
func (c *call) classify(scores *tensor.Tensor, labels string, total float64) *tensor.Tensor {
	if scores.Dim(1) == 1 && len(c.attrs[labels].Ints) == 2 {
		scores = c.Concat(1, c.Affine(scores, -1, total), scores)
	}
	return c.outputs(c.IndexSelect(c.table(labels), 0, c.ArgMax(scores, 1)), c.transformed(scores))
}
