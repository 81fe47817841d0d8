#include "compiler/lower/matrix/armv6m/tile_walk.h"

namespace thimble::armv6m {

using namespace machine;

void TileWalk::write(const Sizes& sizes, int64_t channels,
                     const std::function<void(int64_t lanes, int64_t runs)>& channel) {
  const Mem stream = code_.slot(), stream_stop = code_.slot(), left = code_.slot();
  code_ << str(r0, stream) << str(r1, tile_) << str(r2, output_)
        << ldr(r1, thumb::kChannelsArgument);
  code_.set(r2, sizes.channel);
  code_ << muls(r2, r1, r2) << adds(r0, r0, r2) << str(r0, stream_stop);
  for (const int64_t lanes : {kLanes, int64_t{1}}) {
    const int64_t runs = lanes == 1 ? strips_.left_over(kLanes) : strips_.groups_of(kLanes);
    if (runs == 0) continue;
    // The count in r3 is taken down by `lanes` until too few are left.
    code_ << subs(r3, r3, lanes);
    code_.skip_if(lt, 0, [&] {
      code_.loop_while(ge, lanes == 1 ? left_by(kLanes) : groups_of(kLanes), [&] {
        code_ << str(r3, left) << ldr(r7, stream);
        code_.loop_while(ne, channels, [&] {
          channel(lanes, runs);
          code_ << ldr(r0, stream_stop) << cmp(r7, r0);
        });
        code_ << ldr(r0, tile_) << ldr(r2, output_) << ldr(r3, thumb::kChannelsArgument);
        if (sizes.output == 2) code_ << lsls(r3, r3, 1);
        code_ << subs(r2, r2, r3);
        code_.add(r0, lanes == 1 ? sizes.lane : sizes.quad, r1);
        code_.add(r2, sizes.output * lanes * strips_.output_step, r1);
        code_ << str(r0, tile_) << str(r2, output_) << ldr(r3, left) << subs(r3, r3, lanes);
      });
    });
    code_.add(r3, lanes);
  }
}

}  // namespace thimble::armv6m
