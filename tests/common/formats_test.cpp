// The binary formats: .npy headers and messages.
#include <sys/socket.h>

#include <array>

#include "gpuherd/common/arrays/npy.hpp"
#include "gpuherd/common/posix/socket.hpp"
#include "gpuherd/common/wire/channel.hpp"
#include "gpuherd/model/protocols/client_protocol.hpp"
#include "support/property.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& dictionary) {
  return "\x93NUMPY\1\0"s + static_cast<char>(dictionary.size()) + '\0' + dictionary;
}

TEST(Npy, ReadsBackWhatItWrites) {
  expect_property([] {
    ArrayLayout layout{static_cast<Dtype>(any_between(2, 10)),
                       Shape(any_between<std::size_t>(0, 64)), any_between(0, 1) == 1,
                       any_between(0, 1) == 1};
    for (std::uint64_t& length : layout.shape) length = any_between<std::uint64_t>(0, INT64_MAX);
    const std::string header = format_npy_header(layout);
    layout.data_offset = header.size();
    RC_ASSERT(header.size() % 64 == 0U);
    RC_ASSERT(parse_npy_header(header) == layout);
  });
}

TEST(Npy, ReadsOtherWritersHeaders) {
  EXPECT_EQ(parse_npy_header(npy(R"({"shape":(3L,4L),"fortran_order":True,"descr":"=u2"})")).shape,
            (Shape{3, 4}));
}

TEST(Npy, NamesWhatItCannotRead) {
  const auto refusal = [](const std::string& header) {
    return error_of([&] { return parse_npy_header(header).bytes(); });
  };
  const auto with = [](const std::string& descr, const std::string& shape) {
    return npy("{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}");
  };
  EXPECT_THAT(refusal(with("'<c32'", "(1,)")), HasSubstr("extended-precision"));
  EXPECT_THAT(refusal(with("[('a', '>f4')]", "(1,)")), HasSubstr("big-endian"));
  EXPECT_THAT(refusal(with("[('a', '<f4'), ('b', '|O')]", "(1,)")), HasSubstr("Python objects"));
  EXPECT_THAT(refusal(with("''", "(1,)")), HasSubstr("unknown type"));
  EXPECT_THAT(refusal(with("'<f4'", "(-1,)")), HasSubstr("its shape"));
  EXPECT_THAT(refusal(with("'<f4'", "(4294967296, 4294967296)")),
              HasSubstr("larger than the limit"));
  EXPECT_THAT(refusal(with("'<f4'", "(1,)").substr(0, 30)), HasSubstr("truncated"));
  EXPECT_THAT(refusal("\x93NUMPY\4\0\0\0\0\0"s), HasSubstr("version 4"));
  EXPECT_THAT(refusal("\x93NUMPY\2\0\xff\xff\xff\xff"s), HasSubstr("limit of 1 MiB"));
}

TEST(Codec, KeepsItsLayout) {
  EXPECT_EQ(encode(Request(Select{{"a"}, Select::Scope::failed})), "\3\5\0\0\0\1\1a\2\0"s);
}

TEST(Codec, SkipsFieldsThatItDoesNotKnowAndDefaultsMissingOnes) {
  EXPECT_EQ(std::get<Select>(decode<Request>("\3\7\0\0\0\1\1a\2\0xx"s)).scope,
            Select::Scope::failed);
  EXPECT_EQ(std::get<Select>(decode<Request>("\3\3\0\0\0\1\1a"s)).scope, Select::Scope::all);
}

TEST(Codec, RefusesWhatMakesNoSense) {
  for (const std::string& bytes : {""s, "\x7f"s, "\3\4\0\0\0\1\1a\x09"s,
                                   "\3\5\0\0\0\xff\xff\xff\xff\x0f"s, "\3\x09\0\0\0\1"s}) {
    EXPECT_THROW(decode<Request>(bytes), DecodeError);
  }
}

TEST(Codec, ReadsBackWhatItWrites) {
  Submit submit{"token"};
  submit.submission.jobs = {
      {"a", CommandWork{{"echo", "\xff"}}, {"0"}, {Siblings{1, 2}, "name"s}, -5},
      {"b", KernelWork{"sqrt", {Scalar{}, FileArray{Role::out, "y", Dtype::int8, Shape{1, 2}}}}}};
  const std::string bytes = encode(Request(submit));
  EXPECT_EQ(encode(decode<Request>(bytes)), bytes);
}

TEST(Channel, DescriptorsStayWithTheirMessages) {
  auto [one, other] = socket_pair();
  Channel sender(std::move(one));
  Channel receiver(std::move(other));
  const std::array files{socket_pair().first, socket_pair().first};
  sender.queue(Request(Select{{std::string(1'000'000, 'x')}}));
  for (const Fd& file : files) sender.queue(Request(ShareBuffer{}), std::array{file.get()});
  while (!sender.flush(Channel::Wait::no)) receiver.fill(Channel::Wait::no);

  EXPECT_EQ(std::get<Select>(receiver.receive<Request>()).names.at(0).size(), 1'000'000U);
  for (const Fd& file : files) {
    receiver.receive<Request>();
    EXPECT_EQ(inspect(receiver.take_descriptor().get()).st_ino, inspect(file.get()).st_ino);
  }
  EXPECT_THROW(receiver.take_descriptor(), DecodeError);
  send(sender.fd(), "\xff\xff\xff\x7f", 4, 0);
  EXPECT_THAT(error_of([&] { return receiver.receive<Request>(); }), HasSubstr("limit of 256 MiB"));
}

}  // namespace
}  // namespace gpuherd
