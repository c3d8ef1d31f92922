package dnn

// A DataType is a cudnnDataType_t.
type DataType int32

// The types of tensors. Boolean ones hold one bit an element, lowest bit first.
const (
	Float32  DataType = 0  // CUDNN_DATA_FLOAT
	Float64  DataType = 1  // CUDNN_DATA_DOUBLE
	Float16  DataType = 2  // CUDNN_DATA_HALF
	Int32    DataType = 4  // CUDNN_DATA_INT32
	Uint8    DataType = 6  // CUDNN_DATA_UINT8
	BFloat16 DataType = 9  // CUDNN_DATA_BFLOAT16
	Int64    DataType = 10 // CUDNN_DATA_INT64
	Boolean  DataType = 11 // CUDNN_DATA_BOOLEAN
)

// A BatchNormMode is a cudnnBatchNormMode_t.
type BatchNormMode int32

// The axes that BatchNorm reduces over.
const (
	PerActivation     BatchNormMode = 0 // CUDNN_BATCHNORM_PER_ACTIVATION
	Spatial           BatchNormMode = 1 // CUDNN_BATCHNORM_SPATIAL
	SpatialPersistent BatchNormMode = 2 // CUDNN_BATCHNORM_SPATIAL_PERSISTENT
)

// A PointwiseMode is a cudnnPointwiseMode_t.
type PointwiseMode int32

// The pointwise operations.
const (
	Add     PointwiseMode = 0   // CUDNN_POINTWISE_ADD
	Mul     PointwiseMode = 1   // CUDNN_POINTWISE_MUL
	ReLU    PointwiseMode = 100 // CUDNN_POINTWISE_RELU_FWD
	Greater PointwiseMode = 302 // CUDNN_POINTWISE_CMP_GT

	divide      PointwiseMode = 6   // CUDNN_POINTWISE_DIV
	subtract    PointwiseMode = 9   // CUDNN_POINTWISE_SUB
	exponential PointwiseMode = 13  // CUDNN_POINTWISE_EXP
	logarithm   PointwiseMode = 15  // CUDNN_POINTWISE_LOG
	identity    PointwiseMode = 21  // CUDNN_POINTWISE_IDENTITY
	atLeast     PointwiseMode = 303 // CUDNN_POINTWISE_CMP_GE
	less        PointwiseMode = 304 // CUDNN_POINTWISE_CMP_LT
	both        PointwiseMode = 400 // CUDNN_POINTWISE_LOGICAL_AND
	indexAlong  PointwiseMode = 501 // CUDNN_POINTWISE_GEN_INDEX
	choose      PointwiseMode = 601 // CUDNN_POINTWISE_BINARY_SELECT
)

// A HeuristicMode is a cudnnBackendHeurMode_t.
type HeuristicMode int32

// The heuristics.
const (
	HeuristicB        HeuristicMode = 1 // CUDNN_HEUR_MODE_B
	HeuristicFallback HeuristicMode = 2 // CUDNN_HEUR_MODE_FALLBACK
	HeuristicA        HeuristicMode = 3 // CUDNN_HEUR_MODE_A
)

// A Note is a cudnnBackendNumericalNote_t.
type Note int32

// What an engine does to numbers.
const (
	TensorCore                Note = 0 // CUDNN_NUMERICAL_NOTE_TENSOR_CORE
	DownConvertsInputs        Note = 1 // CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS
	ReducedPrecisionReduction Note = 2 // CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION
	FFT                       Note = 3 // CUDNN_NUMERICAL_NOTE_FFT
	Nondeterministic          Note = 4 // CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC
	Winograd                  Note = 5 // CUDNN_NUMERICAL_NOTE_WINOGRAD
)

const (
	statusBadParam          = 2000 // CUDNN_STATUS_BAD_PARAM
	statusNotSupported      = 3000 // CUDNN_STATUS_NOT_SUPPORTED
	statusHostAllocFailed   = 4003 // CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED
	statusDeviceAllocFailed = 4004 // CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
	crossCorrelation        = 1    // CUDNN_CROSS_CORRELATION
	normBatch               = 2    // CUDNN_BATCH_NORM
	normTraining            = 1    // CUDNN_NORM_FWD_TRAINING
	propagateNaN            = 1    // CUDNN_PROPAGATE_NAN
	runtimeCompilation      = 0    // CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION
	reduceAdd               = 0    // CUDNN_REDUCE_TENSOR_ADD
	reduceMax               = 3    // CUDNN_REDUCE_TENSOR_MAX
)

type (
	descriptorType int32
	attributeType  int32
	attribute      int32
)

const (
	descPointwise      descriptorType = 0  // CUDNN_BACKEND_POINTWISE_DESCRIPTOR
	descConvolution    descriptorType = 1  // CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR
	descEngine         descriptorType = 2  // CUDNN_BACKEND_ENGINE_DESCRIPTOR
	descConfig         descriptorType = 3  // CUDNN_BACKEND_ENGINECFG_DESCRIPTOR
	descHeuristic      descriptorType = 4  // CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR
	descPlan           descriptorType = 5  // CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR
	descKnobChoice     descriptorType = 7  // CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR
	descOpFprop        descriptorType = 10 // CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR
	descOpWgrad        descriptorType = 11 // CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR
	descOpDgrad        descriptorType = 12 // CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR
	descOpPointwise    descriptorType = 13 // CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR
	descGraph          descriptorType = 15 // CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR
	descPack           descriptorType = 16 // CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR
	descTensor         descriptorType = 17 // CUDNN_BACKEND_TENSOR_DESCRIPTOR
	descOpNormForward  descriptorType = 29 // CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR
	descOpNormBackward descriptorType = 30 // CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR
	descMatMul         descriptorType = 18 // CUDNN_BACKEND_MATMUL_DESCRIPTOR
	descOpMatMul       descriptorType = 19 // CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR
	descReduction      descriptorType = 21 // CUDNN_BACKEND_REDUCTION_DESCRIPTOR
	descOpReduction    descriptorType = 22 // CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR
	descOpReshape      descriptorType = 31 // CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR
)

const (
	typeHandle    attributeType = 0 // CUDNN_TYPE_HANDLE
	typeDataType  attributeType = 1 // CUDNN_TYPE_DATA_TYPE
	typeBoolean   attributeType = 2 // CUDNN_TYPE_BOOLEAN
	typeInt64     attributeType = 3 // CUDNN_TYPE_INT64
	typeFloat     attributeType = 4 // CUDNN_TYPE_FLOAT
	typeDouble    attributeType = 5 // CUDNN_TYPE_DOUBLE
	typePointer   attributeType = 6 // CUDNN_TYPE_VOID_PTR
	typeConvMode  attributeType = 7 // CUDNN_TYPE_CONVOLUTION_MODE
	typeHeuristic attributeType = 8 // CUDNN_TYPE_HEUR_MODE
	typeKnob      attributeType = 9 // CUDNN_TYPE_KNOB_TYPE
	//nolint:misspell // the header spells it so
	typeNaN           attributeType = 10 // CUDNN_TYPE_NAN_PROPOGATION
	typeNumericalNote attributeType = 11 // CUDNN_TYPE_NUMERICAL_NOTE
	typePointwiseMode attributeType = 14 // CUDNN_TYPE_POINTWISE_MODE
	typeDescriptor    attributeType = 15 // CUDNN_TYPE_BACKEND_DESCRIPTOR
	typeBehaviorNote  attributeType = 19 // CUDNN_TYPE_BEHAVIOR_NOTE
	typeChar          attributeType = 24 // CUDNN_TYPE_CHAR
	typeNormMode      attributeType = 27 // CUDNN_TYPE_NORM_MODE
	typeNormPhase     attributeType = 28 // CUDNN_TYPE_NORM_FWD_PHASE
	typeReduction     attributeType = 18 // CUDNN_TYPE_REDUCTION_OPERATOR_TYPE
)

const (
	tensorAlignment    attribute = 900  // CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT
	tensorType         attribute = 901  // CUDNN_ATTR_TENSOR_DATA_TYPE
	tensorDims         attribute = 902  // CUDNN_ATTR_TENSOR_DIMENSIONS
	tensorStrides      attribute = 903  // CUDNN_ATTR_TENSOR_STRIDES
	tensorID           attribute = 906  // CUDNN_ATTR_TENSOR_UNIQUE_ID
	tensorVirtual      attribute = 907  // CUDNN_ATTR_TENSOR_IS_VIRTUAL
	tensorByValue      attribute = 908  // CUDNN_ATTR_TENSOR_IS_BY_VALUE
	pointwiseMode      attribute = 0    // CUDNN_ATTR_POINTWISE_MODE
	pointwiseCompute   attribute = 1    // CUDNN_ATTR_POINTWISE_MATH_PREC
	pointwiseNaN       attribute = 2    // CUDNN_ATTR_POINTWISE_NAN_PROPAGATION
	opPointwiseDesc    attribute = 750  // CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR
	opPointwiseX       attribute = 751  // CUDNN_ATTR_OPERATION_POINTWISE_XDESC
	opPointwiseB       attribute = 752  // CUDNN_ATTR_OPERATION_POINTWISE_BDESC
	opPointwiseY       attribute = 753  // CUDNN_ATTR_OPERATION_POINTWISE_YDESC
	convCompute        attribute = 100  // CUDNN_ATTR_CONVOLUTION_COMP_TYPE
	convMode           attribute = 101  // CUDNN_ATTR_CONVOLUTION_CONV_MODE
	convDilations      attribute = 102  // CUDNN_ATTR_CONVOLUTION_DILATIONS
	convStrides        attribute = 103  // CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES
	convPostPadding    attribute = 104  // CUDNN_ATTR_CONVOLUTION_POST_PADDINGS
	convPrePadding     attribute = 105  // CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS
	convRank           attribute = 106  // CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS
	fpropAlpha         attribute = 700  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA
	fpropBeta          attribute = 701  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA
	fpropConv          attribute = 702  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC
	fpropW             attribute = 703  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W
	fpropX             attribute = 704  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X
	fpropY             attribute = 705  // CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y
	dgradAlpha         attribute = 706  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA
	dgradBeta          attribute = 707  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA
	dgradConv          attribute = 708  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC
	dgradW             attribute = 709  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W
	dgradDX            attribute = 710  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX
	dgradDY            attribute = 711  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY
	wgradAlpha         attribute = 712  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA
	wgradBeta          attribute = 713  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA
	wgradConv          attribute = 714  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC
	wgradDW            attribute = 715  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW
	wgradX             attribute = 716  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X
	wgradDY            attribute = 717  // CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY
	normFwdMode        attribute = 2000 // CUDNN_ATTR_OPERATION_NORM_FWD_MODE
	normFwdPhase       attribute = 2001 // CUDNN_ATTR_OPERATION_NORM_FWD_PHASE
	normFwdX           attribute = 2002 // CUDNN_ATTR_OPERATION_NORM_FWD_XDESC
	normFwdMean        attribute = 2003 // CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC
	normFwdInvStd      attribute = 2004 // CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC
	normFwdScale       attribute = 2005 // CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC
	normFwdBias        attribute = 2006 // CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC
	normFwdEpsilon     attribute = 2007 // CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC
	normFwdMomentum    attribute = 2008 // CUDNN_ATTR_OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC
	normFwdRunningMean attribute = 2009 // CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC
	normFwdRunningVar  attribute = 2010 // CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC
	normFwdNextMean    attribute = 2011 // CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC
	normFwdNextVar     attribute = 2012 // CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC
	normFwdY           attribute = 2013 // CUDNN_ATTR_OPERATION_NORM_FWD_YDESC
	normBwdMode        attribute = 2100 // CUDNN_ATTR_OPERATION_NORM_BWD_MODE
	normBwdX           attribute = 2101 // CUDNN_ATTR_OPERATION_NORM_BWD_XDESC
	normBwdMean        attribute = 2102 // CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC
	normBwdInvStd      attribute = 2103 // CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC
	normBwdDY          attribute = 2104 // CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC
	normBwdScale       attribute = 2105 // CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC
	normBwdDScale      attribute = 2107 // CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC
	normBwdDBias       attribute = 2108 // CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC
	normBwdDX          attribute = 2109 // CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC
	graphHandle        attribute = 800  // CUDNN_ATTR_OPERATIONGRAPH_HANDLE
	graphOps           attribute = 801  // CUDNN_ATTR_OPERATIONGRAPH_OPS
	heuristicMode      attribute = 200  // CUDNN_ATTR_ENGINEHEUR_MODE
	heuristicGraph     attribute = 201  // CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH
	heuristicResults   attribute = 202  // CUDNN_ATTR_ENGINEHEUR_RESULTS
	configEngine       attribute = 300  // CUDNN_ATTR_ENGINECFG_ENGINE
	configKnobs        attribute = 302  // CUDNN_ATTR_ENGINECFG_KNOB_CHOICES
	knobType           attribute = 600  // CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE
	knobValue          attribute = 601  // CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE
	engineIndex        attribute = 1301 // CUDNN_ATTR_ENGINE_GLOBAL_INDEX
	engineNumerics     attribute = 1303 // CUDNN_ATTR_ENGINE_NUMERICAL_NOTE
	engineBehavior     attribute = 1305 // CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE
	planHandle         attribute = 400  // CUDNN_ATTR_EXECUTION_PLAN_HANDLE
	planConfig         attribute = 401  // CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG
	planWorkspace      attribute = 402  // CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE
	planJSON           attribute = 405  // CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION
	packIDs            attribute = 1000 // CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS
	packPointers       attribute = 1001 // CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS
	packWorkspace      attribute = 1003 // CUDNN_ATTR_VARIANT_PACK_WORKSPACE
	pointwiseAxis      attribute = 9    // CUDNN_ATTR_POINTWISE_AXIS
	opPointwiseT       attribute = 758  // CUDNN_ATTR_OPERATION_POINTWISE_TDESC
	matMulCompute      attribute = 1500 // CUDNN_ATTR_MATMUL_COMP_TYPE
	opMatMulA          attribute = 1520 // CUDNN_ATTR_OPERATION_MATMUL_ADESC
	opMatMulB          attribute = 1521 // CUDNN_ATTR_OPERATION_MATMUL_BDESC
	opMatMulC          attribute = 1522 // CUDNN_ATTR_OPERATION_MATMUL_CDESC
	opMatMulDesc       attribute = 1523 // CUDNN_ATTR_OPERATION_MATMUL_DESC
	opMatMulM          attribute = 1525 // CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC
	opMatMulN          attribute = 1526 // CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC
	opMatMulK          attribute = 1527 // CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC
	reductionOperator  attribute = 1600 // CUDNN_ATTR_REDUCTION_OPERATOR
	reductionCompute   attribute = 1601 // CUDNN_ATTR_REDUCTION_COMP_TYPE
	opReductionX       attribute = 1610 // CUDNN_ATTR_OPERATION_REDUCTION_XDESC
	opReductionY       attribute = 1611 // CUDNN_ATTR_OPERATION_REDUCTION_YDESC
	opReductionDesc    attribute = 1612 // CUDNN_ATTR_OPERATION_REDUCTION_DESC
	opReshapeX         attribute = 2200 // CUDNN_ATTR_OPERATION_RESHAPE_XDESC
	opReshapeY         attribute = 2201 // CUDNN_ATTR_OPERATION_RESHAPE_YDESC
)
