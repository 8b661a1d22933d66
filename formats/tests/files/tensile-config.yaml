# A small Tensile config: bf16 TN, four tiles with and without a split of K, and five sizes.
GlobalParameters:
  DataInitTypeAlpha: 1
  DataInitTypeBeta: 0
  NumElementsToValidate: -1

BenchmarkProblems:
  - - OperationType: GEMM
      DataType: b
      DestDataType: b
      ComputeDataType: s
      HighPrecisionAccumulate: True
      TransposeA: True
      TransposeB: False
      Batched: True
    - BenchmarkCommonParameters:
        - KernelLanguage: [Assembly]
      ForkParameters:
        - MatrixInstruction:
            - [16, 16, 16, 1, 1, 2, 2, 2, 2] # 64 x 64
            - [16, 16, 16, 1, 1, 4, 2, 2, 2] # 128 x 64
            - [32, 32, 8, 1, 1, 2, 2, 2, 2] # 128 x 128
            - [32, 32, 8, 1, 1, 2, 4, 4, 1] # 256 x 128
        - DepthU: [64]
        - GlobalSplitU: [1, 4]
        - PrefetchGlobalRead: [1, 2]
      BenchmarkFinalParameters:
        - ProblemSizes:
            - Range: [[512, 1024], 0, [1], [1024]]
            - Exact: [256, 128, 1, 4096]
            - Exact: [200, 136, 3, 72]
            - Exact: [127, 129, 1, 65, 128, 128, 72, 80]
