#include "gpuherd/worker/array_io.hpp"

#include <boost/endian/conversion.hpp>

#include "gpuherd/common/arrays/elements.hpp"
#include "gpuherd/common/fail.hpp"
#include "gpuherd/common/posix/file.hpp"
#include "gpuherd/worker/streaming_copy.hpp"

namespace gpuherd {
namespace {

template <class Real>
void count_from(std::uint64_t first, std::span<std::byte> values) {
  for (std::size_t i = 0; i < values.size() / sizeof(Real); ++i) {
    store(values, i, static_cast<Real>(static_cast<std::int64_t>(first + i)));
  }
}

void swap_bytes(Dtype dtype, std::span<std::byte> values) {
  with_integer(size_of(part_of(dtype)), false, [&]<class Word>(Word) {
    for (std::size_t i = 0; i < values.size() / sizeof(Word); ++i) {
      store(values, i, boost::endian::endian_reverse(load<Word>(values, i)));
    }
  });
}

// The integers lie at the front of `values`; going backwards, none is overwritten before its turn.
void widen_to_float64(Dtype stored, std::span<std::byte> values) {
  with_integer(size_of(stored), kind_of(stored) == 'i', [&]<class Integer>(Integer) {
    for (std::size_t i = values.size() / sizeof(double); i-- > 0;) {
      store(values, i, static_cast<double>(load<Integer>(values, i)));
    }
  });
}

}  // namespace

void ArrayHome::read(std::uint64_t position, std::span<std::byte> values) const {
  const std::uint64_t first = position / size_of(array.dtype);
  if (array.storage == BoundArray::Storage::sequence) {
    array.dtype == Dtype::float32 ? count_from<float>(first, values)
                                  : count_from<double>(first, values);
    return;
  }
  if (is_buffer()) return copy_streaming(span({position, position + values.size()}), values);
  const std::size_t width = size_of(array.stored);
  const std::span<std::byte> raw = values.first(values.size() / size_of(array.dtype) * width);
  if (read_at(object->fd(), raw, array.offset + (first * width), object->path()) != raw.size())
    fail("{} was truncated while it was being read", object->path());
  if (array.big_endian) swap_bytes(array.stored, raw);
  if (array.stored != array.dtype) widen_to_float64(array.stored, values);
}

void ArrayHome::write(std::uint64_t position, Bytes values) const {
  if (is_buffer()) return copy_streaming(values, span({position, position + values.size()}));
  object->writer().write(values, array.offset + position);
}

}  // namespace gpuherd
