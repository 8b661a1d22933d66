// Adds up a tile whose k the blocks of a cluster have shared. The others write their sums to an
// inbox in the first one's shared memory, which spares a trip through global memory and a second
// kernel.

#include "loop/tma_ring.h"
#include "memory.h"
#include "multiply/warp_sums.h"

class ClusterSums {
    static constexpr u32 chunks = sizeof(WarpSums) / 16, threads = 32 * multiplying_warps;
    static constexpr u32 senders = Config::cluster_k - 1, block_bytes = threads * sizeof(WarpSums);
    using Chunks = Array<Words<16>, chunks>;

    u32 parity = 0;

    MT_DEVICE static u32 offset_of(u32 sender, u32 chunk) {
        return Config::inbox_offset + sender * block_bytes +
               (chunk * threads + thread_index()) * 16;
    }

    MT_DEVICE void send(const WarpSums& sums, u32 lds) const {
        barrier_wait(sums_taken(lds), parity ^ 1);
        const auto all = bit_cast<Chunks>(sums);
        MT_UNROLLED_FOR (u32 chunk = 0; chunk < chunks; ++chunk)
            store_in_block(0, lds + offset_of(rank_k() - 1, chunk), all[chunk], sums_sent(lds));
    }

    MT_DEVICE void receive(WarpSums& sums, const u8* lds, bool is_last) const {
        const u32 start = shared_address(lds), lane = thread_index() % 32;
        if (thread_index() == 0) barrier_expect(sums_sent(start), senders * block_bytes);
        barrier_wait(sums_sent(start), parity);
        MT_UNROLL_BY(3)
        for (u32 sender = 0; sender != senders; ++sender) {
            Chunks all;
            MT_UNROLLED_FOR (u32 chunk = 0; chunk < chunks; ++chunk)
                all[chunk] = load_lds<Words<16>>(lds + offset_of(sender, chunk));
            add_sums(sums, bit_cast<WarpSums>(all));
        }
        // After their last tile the others may be gone.
        if (is_last) return;
        fence_for_tma();
        wave_barrier();
        if (lane > 0 && lane <= senders) barrier_arrive_in_block(sums_taken(start), lane);
    }

  public:
    // Returns whether this block now has the totals, and so must store them.
    MT_DEVICE bool add(WarpSums& sums, const u8* lds, bool is_last) {
        if constexpr (senders == 0) return true;
        if (rank_k() == 0) receive(sums, lds, is_last);
        else send(sums, shared_address(lds));
        parity ^= 1;
        return rank_k() == 0;
    }
};
