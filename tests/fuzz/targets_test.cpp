#include "fuzz/targets.hpp"

#include "support/property.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

TEST(Parsers, AcceptTheirSeeds) {
  for (const FuzzTarget& target : fuzz_targets()) {
    for (const std::string& seed : target.seeds) EXPECT_NO_THROW(target.parse(seed)) << seed;
  }
}

TEST(Parsers, KeepTheirPromisesOrRefuseDamagedInput) {
  for (const FuzzTarget& target : fuzz_targets()) {
    SCOPED_TRACE(target.name);
    expect_property([&] {
      const std::string input = damaged(*rc::gen::elementOf(target.seeds));
      error_of([&] { target.parse(input); });
    });
  }
}

}  // namespace
}  // namespace gpuherd
