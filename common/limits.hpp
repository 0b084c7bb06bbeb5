// Every limit that a user can reach. docs/reference/settings.md states them; past one comes a
// refusal.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace gpuherd {

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;

inline constexpr std::size_t kMaxJobFileBytes = 64 * kMiB;
inline constexpr std::size_t kMaxJsonDepth = 32;
inline constexpr std::size_t kMaxJsonValues = 10'000'000;
inline constexpr std::size_t kMaxJobsPerFile = 1'000'000;
inline constexpr std::size_t kMaxMessageBytes = 256 * kMiB;
inline constexpr std::size_t kMaxNameBytes = 1024;
inline constexpr std::uint32_t kMaxRetries = 1000;
inline constexpr std::chrono::milliseconds kMaxDuration = std::chrono::days(3650);
inline constexpr std::size_t kMaxDevices = 256;
inline constexpr std::uint32_t kMaxNodesOfJob = 256;
inline constexpr std::size_t kMaxHosts = 1000;
inline constexpr std::uint64_t kMaxSentFileBytes = kMiB;
inline constexpr std::size_t kMaxResultBytes = kMiB;
inline constexpr std::size_t kMaxColumns = 1000;
inline constexpr std::size_t kMaxReportedJobs = 200'000;
inline constexpr std::uint32_t kMaxCpus = 1024;
inline constexpr std::chrono::seconds kMaxEndHookTime = std::chrono::minutes(10);
inline constexpr std::chrono::seconds kMaxLeftoverIdle{10};
inline constexpr std::size_t kMaxBraceChoices = 1024;
inline constexpr std::size_t kMaxSettingLinesBytes = 64 * kKiB;
// For a call's imports and `init`, unless its own timeout is longer.
inline constexpr std::chrono::milliseconds kMaxStartUp = std::chrono::minutes(10);

inline constexpr std::size_t kMaxNpyHeaderBytes = kMiB;
inline constexpr std::size_t kMaxDimensions = 64;
inline constexpr std::uint64_t kMaxArrayBytes = std::uint64_t{1} << 60;
inline constexpr std::uint64_t kMaxRowBytes = 256 * kMiB;
inline constexpr std::size_t kMaxKernelArguments = 64;
inline constexpr std::size_t kMaxScalarBytes = 1024;
inline constexpr std::uint32_t kMaxBlockThreads = 8192;
inline constexpr std::uint64_t kMaxBlocksPerAxis = INT32_MAX;
inline constexpr std::uint32_t kMaxLocalBytes = 16 * kMiB;
inline constexpr std::uint64_t kMaxReducedBytes = 64 * kMiB;
inline constexpr std::uint64_t kMaxPlanes = 65'536;
inline constexpr std::size_t kMaxSteps = 65'536;
inline constexpr std::size_t kMaxKernelsPerJob = 128;
inline constexpr std::uint64_t kMaxRepeats = 1'000'000'000;
inline constexpr std::size_t kMaxTeam = 64;
inline constexpr std::size_t kMaxKernelSourceBytes = 16 * kMiB;

inline constexpr std::size_t kMaxBufferJobsPerClient = 4096;
inline constexpr std::size_t kMaxBuffersPerClient = 1024;
inline constexpr std::size_t kMaxKernelsPerClient = 1024;

// Past these, a job on buffers is not refused, but goes through the dispatcher.
inline constexpr std::uint64_t kMaxSmallJobBytes = 64 * kKiB;
inline constexpr std::uint64_t kMaxSmallBuiltInBytes = kMiB;
inline constexpr std::size_t kMaxSmallJobArguments = 13;
inline constexpr std::size_t kMaxForms = 1024;

// At the arbiter.
inline constexpr std::size_t kMaxConnectionsPerUser = 32;
inline constexpr std::size_t kMaxGrantsPerUser = 512;
inline constexpr std::size_t kMaxMessagesPerSecond = 10'000;
inline constexpr std::size_t kMaxArbiterMessageBytes = 128 * kKiB;
inline constexpr std::size_t kMaxGrantRequests = 16;
inline constexpr std::size_t kMaxPublicNameBytes = 100;
inline constexpr std::size_t kMaxNamesPerHour = 100;
inline constexpr std::chrono::seconds kMaxTimeToTakeGrant{5};

}  // namespace gpuherd
