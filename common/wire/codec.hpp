// The binary form of every message and stored record; docs/dev/protocol.md describes it.
//
// A struct takes part by listing its members in `fields`. That list may only grow at its end, and
// so may every variant and enum: a reader skips fields that it does not know, and leaves missing
// ones at their defaults. codec.cpp names the types that these functions exist for.
#pragma once

#include <string>
#include <string_view>

#include "gpuherd/common/error.hpp"

namespace gpuherd {

class DecodeError : public Error {
 public:
  using Error::Error;
};

template <class Value>
void encode_into(std::string& bytes, const Value& value);

template <class Value>
std::string encode(const Value& value) {
  std::string bytes;
  encode_into(bytes, value);
  return bytes;
}

template <class Value>
Value decode(std::string_view bytes);

}  // namespace gpuherd
