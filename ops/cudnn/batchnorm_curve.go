package cudnn

import (
	"fmt"
	"math"
	"strings"

	"github.com/spoolml/spool/internal/kernel"
)

// curveSource returns the body of kernels/batchnorm.cuh's function curve, or "" for none.
func curveSource(curve kernel.Curve) string {
	if len(curve) == 0 {
		return ""
	}
	var text strings.Builder
	for i, step := range curve {
		term, formula := kernel.CurveSteps+i, kernel.Formulas[step.Op].C
		if step.Op == kernel.Copy {
			formula = fmt.Sprintf("widen(narrow<%v>(a))", step.DType)
		}
		fmt.Fprintf(&text, "W t%d; { [[maybe_unused]] const W p = __longlong_as_double(%#xull), q = __longlong_as_double(%#xull)",
			term, math.Float64bits(step.P), math.Float64bits(step.Q))
		for k, arg := range step.Args {
			fmt.Fprintf(&text, ", %c = t%d", 'a'+k, arg)
		}
		fmt.Fprintf(&text, "; t%d = %s; }\n", term, formula)
	}
	fmt.Fprintf(&text, "return t%d;\n", kernel.CurveSteps+len(curve)-1)
	return text.String()
}
