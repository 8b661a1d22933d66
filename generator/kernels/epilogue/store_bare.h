// The store path for a call with no epilogue. With a short k, the general path's tests for each
// absent term would take longer than the product.

#include "epilogue/destination.h"

// `Rows` sums from one column, at an address that is a multiple of `Alignment`.
template <u32 Rows, u32 Alignment>
MT_DEVICE void store_bare_run(u64 address, const Array<Sum, Rows>& sums) {
    Array<Output, Rows> run;
    MT_UNROLLED_FOR (u32 i = 0; i < Rows; ++i)
        run[i] = same<Sum, Output> ? convert<Output>(sums[i])
                                   : convert<Output>(convert<Scalar>(sums[i]));
    store<Array<Output, Rows>, Alignment>(address, run);
}

// Whether every run of `rows` from `row` on is whole, and aligned to its size.
MT_DEVICE bool has_whole_runs(const EpilogueArgs& args, const Destination& to, u32 row, u32 rows) {
    return (u32(to.d) | (u32(args.d.ld) | row | to.row_end) * u32(sizeof(Output))) %
               (rows * sizeof(Output)) ==
           0;
}

MT_DEVICE bool has_no_epilogue(const EpilogueArgs& args, const Destination& to) {
    return !Config::gated && !Config::grouped && !to.partial && args.flags & BARE;
}
