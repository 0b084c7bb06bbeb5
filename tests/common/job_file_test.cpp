#include "gpuherd/jobfile/job_file.hpp"

#include "gpuherd/common/wire/codec.hpp"
#include "support/testing.hpp"

namespace gpuherd {
namespace {

class JobFileTest : public testing::Test {
 protected:
  JobFileTest() { folder_.write("x.f32", "12345678"); }

  Submission parse(const std::string& text) {
    return parse_job_file("jobs.json", text, folder_.path(),
                          [](const std::string& name) { return name == "elsewhere"; });
  }
  std::string refusal(const std::string& text) {
    return error_of([&] { return parse(text); });
  }
  static const CommandWork& command(const JobSpec& job) { return std::get<CommandWork>(job.work); }

  ScratchFolder folder_;
};

TEST_F(JobFileTest, ReadsAnUntidyFileLikeACleanOne) {
  const Submission clean = parse(
      R"([{"kernel": "sqrt", "count": 1000000, "dtype": "float64", "output": "a//b,].npy"}])");
  const Submission untidy = parse(R"(// roots
    {"version": 1.0, "jobs": [ /* "one", */ {"kernel": "SQRT", "count": 1e6, "dtype": "Double", # why not
      "output": "./a//b,].npy", "after": [], "timeout": null, }, ], })");
  EXPECT_EQ(encode(untidy.jobs.at(0)), encode(clean.jobs.at(0)));
}

TEST_F(JobFileTest, AnErrorNamesThePlaceAndTheFix) {
  EXPECT_EQ(refusal("[\n {\"kernel\": \"sqrt\", \"ouput\": \"é\"}]"),
            "jobs.json:2:21: unknown key \"ouput\" in a job; did you mean \"output\"?\n"
            "   {\"kernel\": \"sqrt\", \"ouput\": \"é\"}]\n"
            "                      ^");
}

TEST_F(JobFileTest, RefusesWhatCannotBeMeant) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "jobs.json is empty"},
      {R"([{"command": "a", "command": "b"}])", "1:19: the key \"command\" is repeated"},
      {R"([{"command": "a"} {"command": "b"}])", "1:19: not valid JSON: a comma or ] belongs"},
      {R"([{'command': 'a'}])", "straight double quotes"},
      {R"([{"command": "a")", "ends too early"},
      {R"([,])", "not valid JSON"},
      {R"([{"command": "a\u0000"}])", "cannot hold"},
      {R"({"command": "a"})", "put [ and ] around"},
      {R"({"version": 2, "jobs": []})", "upgrade"},
      {R"([{"name": "first", "command": "x"}, {"command": "x", "after": "frist"}])",
       "did you mean \"first\""},
      {R"([{"name": "a"}])", "needs a \"command\""},
      {R"([{"command": []}])", "must be a string for the shell"},
      {R"([{"command": "a", "retries": "2"}])", "a number without quotes"},
      {R"([{"command": "a", "gpus": 1.5}])", "whole number from 0 to 256"},
      {R"([{"command": "a", "memory": 20}])", "give a unit"},
      {R"([{"command": "a", "input": "x.f32"}])", "is for kernel jobs"},
      {R"([{"command": "a", "cwd": "nowhere"}])", "does not exist"},
      {R"([{"kernel": "sqrt", "input": "x.f23", "output": "y"}])", "1:30: the input"},
      {R"([{"kernel": "sqrt", "input": "x.f23", "output": "y"}])", "did you mean \"x.f32\""},
      {R"([{"kernel": "sqrt", "input": "x.f32", "count": 1, "output": "y"}])", "has both"},
      {R"([{"kernel": "sqrt", "count": 1, "dtype": "float", "output": "y"}])",
       R"("float32" or "float64")"},
      {R"([{"kernel": "sqrt", "count": 1, "output": "/dev/null"}])", "folder or device"},
      {R"([{"kernel": "sqrt", "count": 1, "output": "y.csv"}])", "not supported"},
      {R"([{"name": "a", "command": "x", "after": "b"}, {"name": "b", "command": "x", "after": "a"}])",
       "a -> b -> a"},
      {R"([{"command": "a", "sweep": {"i": {"from": 2, "to": 1}}}])", "never leads"},
      {R"([{"command": "a", "sweep": {"i": {"from": 1, "to": 1e5}, "j": {"from": 1, "to": 1e15}}}])",
       "limit of 1,000,000"},
      {R"([{"command": "echo `{i}`", "sweep": {"i": ["a b"]}}])", "cannot be quoted safely"},
      {R"([{"command": "a", "sweep": {"i": [1]}, "name": ")" + std::string(1024, 'n') + "\"}]",
       "longer than 1024 bytes"},
      {std::string(100'000, '['), "deeper than the limit of 32"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(refusal(text), HasSubstr(message));
}

TEST_F(JobFileTest, JobsThatShareAFileMustBeOrdered) {
  const auto two_jobs = [](const std::string& second) {
    return R"([{"name": "a", "kernel": "sqrt", "count": 1, "output": "y.f32"}, {"name": "b", "command": "x", "after": "a"},
               {"kernel": "sqrt", )" +
           second + "}]";
  };
  EXPECT_THAT(refusal(two_jobs(R"("count": 1, "output": "sub/../y.f32")")),
              HasSubstr("both write"));
  EXPECT_THAT(refusal(two_jobs(R"("input": "y.f32", "output": "z")")),
              HasSubstr(R"("after": ["a"])"));
  EXPECT_EQ(parse(two_jobs(R"("input": "y.f32", "output": "y.f32", "after": "b")")).jobs.size(),
            3U);
  EXPECT_EQ(parse(two_jobs(R"("input": "made-by-b.f32", "output": "z", "after": "b")")).jobs.size(),
            3U);
  EXPECT_THAT(
      refusal(R"([{"kernel": "sqrt", "count": 1, "output": "y.f32", "sweep": {"i": [1, 2]}}])"),
      HasSubstr("both write"));
}

TEST_F(JobFileTest, ASweepFillsInEveryCombination) {
  const Submission submission =
      parse(R"({"defaults": {"retries": 2, "env": {"A": 1}, "dtype": "float64"}, "jobs": [
    {"name": "t", "command": ["run", "{lr}", "${n}{other}{n}"], "gpus": "{n}", "env": {"B": "{n}"},
     "sweep": {"lr": [0.10, 1e-3], "n": {"from": 3, "to": 0, "step": -2}}},
    {"command": "report", "after": ["t", "elsewhere", "t[lr=0.10,n=1]"], "retries": 0}]})");
  ASSERT_EQ(submission.jobs.size(), 5U);
  const JobSpec& third = submission.jobs[2];
  EXPECT_EQ(third.name, "t[lr=1e-3,n=3]");
  EXPECT_THAT(command(third).arguments, ElementsAre("run", "1e-3", "${n}{other}3"));
  EXPECT_THAT(command(third).variables.entries, ElementsAre("A=1", "B=3"));
  EXPECT_EQ(command(third).gpus, 3U);
  EXPECT_EQ(third.retries, 2U);
  const JobSpec& report = submission.jobs[4];
  EXPECT_EQ(report.retries, 0U);
  EXPECT_EQ(std::get<Siblings>(report.after.at(0)).last, 3U);
  EXPECT_EQ(std::get<std::string>(report.after.at(1)), "elsewhere");
  EXPECT_EQ(std::get<Siblings>(report.after.at(2)).first, 1U);
}

TEST_F(JobFileTest, ScalarsAreCheckedAgainstTheirType) {
  folder_.write("k.cl", "kernel");
  const auto with = [](const std::string& scalar) {
    return R"([{"kernel": {"entry": "f", "opencl": "k.cl"}, "args": [)" + scalar +
           R"(, {"in": "x.f32"}, {"out": "y"}]}])";
  };
  const auto bits = [&](const std::string& scalar) {
    return std::get<Scalar>(
               std::get<KernelWork>(parse(with(scalar)).jobs.at(0).work).arguments.at(0))
        .bits;
  };
  EXPECT_EQ(bits(R"({"uint64": 18446744073709551615})"), UINT64_MAX);
  EXPECT_EQ(bits(R"({"Int8": -128})") & 0xffU, 0x80U);
  EXPECT_EQ(bits(R"({"float32": 1})"), 0x3f800000U);
  EXPECT_THAT(refusal(with(R"({"int8": 128})")), HasSubstr("from -128 to 127"));
  EXPECT_THAT(refusal(with(R"({"float32": 1e39})")), HasSubstr("range"));
  EXPECT_THAT(refusal(with(R"({"flaot32": 1})")), HasSubstr("did you mean \"float32\""));
  EXPECT_THAT(refusal(with(R"({"out": "z", "shape": [3]})")), HasSubstr("equal rows"));
}

TEST_F(JobFileTest, AKernelCarriesItsIncludes) {
  folder_.write("a.h", "#pragma once\n#include \"a.h\"\nint from_a;\n");
  folder_.write("k.cu",
                "/*\n#include \"x.f32\"\n*/\n#include \"a.h\"\n#include <absent.h>\nint own;");
  const KernelSource before = load_kernel({"f", "k.cu"}, folder_.path());
  EXPECT_THAT(
      before.cuda.text,
      testing::AllOf(HasSubstr("int from_a;"), testing::Not(HasSubstr("12345678")),
                     HasSubstr("#line 5 \"" + (folder_ / "k.cu") + "\"\n#include <absent.h>")));
  folder_.write("a.h", "int edited;");
  EXPECT_NE(load_kernel({"f", "k.cu"}, folder_.path()).id(), before.id());
}

}  // namespace
}  // namespace gpuherd
