package onnx

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spoolml/spool/internal/expect"
	"github.com/spoolml/spool/tensor"
)

// tabularOp is op for the domain of scikit-learn's converter, with attributes that may be lists of floats or strings.
func tabularOp(text string, all attrs) message {
	fields, plain := message{}.strings(7, "ai.onnx.ml"), attrs{}
	for name, value := range all {
		switch a := (message{}).strings(1, name); list := value.(type) {
		case []string:
			fields = fields.bytes(5, a.strings(9, list...))
		case []float64:
			for _, v := range list {
				a = a.float(7, v)
			}
			fields = fields.bytes(5, a)
		default:
			plain[name] = value
		}
	}
	return op(text, plain, fields)
}

// stumps has two trees: "x₀ ≤ 1, or is NaN" and "x₁ > 0". Each leaf casts one vote.
func stumps(prefix string, more attrs) attrs {
	a := attrs{
		"nodes_treeids": []int{0, 0, 0, 1, 1, 1}, "nodes_nodeids": []int{0, 1, 2, 0, 1, 2}, "nodes_featureids": []int{0, 0, 0, 1, 0, 0},
		"nodes_modes": strings.Fields("BRANCH_LEQ LEAF LEAF BRANCH_GT LEAF LEAF"), "nodes_values": []float64{1, 0, 0, 0, 0, 0},
		"nodes_truenodeids": []int{1, 0, 0, 1, 0, 0}, "nodes_falsenodeids": []int{2, 0, 0, 2, 0, 0}, "nodes_missing_value_tracks_true": []int{1, 0, 0, 0, 0, 0},
		prefix + "treeids": []int{0, 0, 1, 1}, prefix + "nodeids": []int{1, 2, 1, 2}, prefix + "ids": []int{0, 0, 0, 0},
		prefix + "weights": []float64{0.5, 0.125, 0.25, 0},
	}
	maps.Copy(a, more)
	return a
}

func TestTabularOperators(t *testing.T) {
	type reals = []float64
	nan := float32(math.NaN())
	rows := func(values ...float32) ten { return floats(values...).Reshape(-1, 2) }
	x, gaps, classes := rows(1, 3, 4, -3), rows(nan, nan, 2, 1), []int{5, 7}
	for name, c := range map[string]struct {
		node  string
		attrs attrs
		x     ten
		want  []ten
	}{
		"scaled":     {"Scaler", attrs{"offset": reals{1, 2}, "scale": reals{2}}, x, []ten{rows(0, 2, 6, -10)}},
		"normalized": {"Normalizer", attrs{"norm": "L1"}, rows(1, -3, 0, 0), []ten{rows(0.25, -0.75, 0, 0)}},
		"imputed":    {"Imputer", attrs{"replaced_value_float": math.NaN(), "imputed_value_floats": reals{8, 9}}, gaps, []ten{rows(8, 9, 2, 1)}},
		"one-hot":    {"OneHotEncoder", attrs{"cats_int64s": classes}, longs(7, 6), []ten{rows(0, 1, 0, 0)}},
		"encoded":    {"LabelEncoder", attrs{"keys_int64s": classes, "values_int64s": []int{1, 2}}, longs(7, 6, 5), []ten{longs(2, -1, 1)}},
		"regression": {"LinearRegressor", attrs{"coefficients": reals{1, 2, 0, 1}, "intercepts": reals{1, 0}, "targets": 2}, x, []ten{rows(8, 3, -1, -3)}},
		"logistic": {
			"LinearClassifier", attrs{"coefficients": reals{0, math.Log(3) / 3}, "classlabels_ints": classes, "post_transform": "LOGISTIC"},
			x, []ten{longs(7, 5), rows(0.25, 0.75, 0.75, 0.25)},
		},
		"mean of trees": {
			"TreeEnsembleRegressor", stumps("target_", attrs{"aggregate_function": "AVERAGE", "base_values": reals{1}}),
			gaps, []ten{floats(1.25, 1.1875).Reshape(2, 1)},
		},
		"shares of two classes": {"TreeEnsembleClassifier", stumps("class_", attrs{"classlabels_int64s": classes}), x, []ten{longs(7, 5), rows(0.25, 0.75, 0.875, 0.125)}},
		"margins of two classes": {
			"TreeEnsembleClassifier", stumps("class_", attrs{"classlabels_int64s": classes, "class_weights": reals{0.25, -1, 0, 0}}),
			x, []ten{longs(7, 5), rows(-0.25, 0.25, 1, -1)},
		},
		"votes for each class": {
			"TreeEnsembleClassifier", stumps("class_", attrs{"classlabels_int64s": classes, "class_ids": []int{0, 1, 1, 0}}),
			x, []ten{longs(5, 7), rows(0.5, 0.25, 0, 0.125)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			outputs := "y z"[:2*len(c.want)-1]
			got, err := evaluate(t, imported(t, modelOf(18, takes("x"), gives(outputs), tabularOp(outputs+" = "+c.node+" x", c.attrs))), c.x)
			expect.OK(t, err)
			expect.OK(t, differ(got, c.want, 1e-6, 0))
		})
	}
}

func TestMapsOfScoresAreAMatrix(t *testing.T) {
	sequenceOfMaps := message{}.bytes(4, message{}.bytes(1, message{}.bytes(5, message{}.ints(1, 7))))
	m := imported(t, modelOf(18, takes("x"), message{}.bytes(12, message{}.strings(1, "y").bytes(2, sequenceOfMaps)), tabularOp("y = ZipMap x", nil)))
	got, err := evaluate(t, m, noise(2, 3))
	expect.OK(t, err)
	expect.OK(t, differ(got, []ten{noise(2, 3)}, 0, 0))
	if port := m.Outputs()[0]; port.DType != tensor.Float32 {
		t.Errorf("the output is %v", port)
	}
}

func TestBadTreesAreRefused(t *testing.T) {
	for text, change := range map[string]attrs{
		"has a cycle":                 {"nodes_truenodeids": make([]int, 6), "nodes_falsenodeids": make([]int, 6)},
		"has no fork 9":               {"nodes_truenodeids": slices.Repeat([]int{9}, 6)},
		"rows of 4 features":          {"nodes_featureids": slices.Repeat([]int{3}, 6)},
		"1 thresholds for 6":          {"nodes_values": []float64{1}},
		"the model needs the type st": {"classlabels_strings": []string{"a"}},
	} {
		m, err := Import(saved(t, modelOf(18, takes("x"), gives("y"), tabularOp("y = TreeEnsembleRegressor x", stumps("target_", change)))))
		if err == nil {
			_, err = evaluate(t, m, noise(1, 2))
		}
		expect.Error(t, err, text)
	}
}
