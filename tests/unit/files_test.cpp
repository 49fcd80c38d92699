#include "base/sys/files.h"

#include <gtest/gtest.h>

#include <thread>

namespace sandboxd {
namespace {

TEST(Files, ALinkThatClimbsIsFollowedInARootWhileTheHostRenamesFiles) {
  std::string path = "/dev/shm/sandboxd-test-XXXXXX";
  ASSERT_NE(::mkdtemp(path.data()), nullptr);
  const Fd root = open_folder(path).value();
  ASSERT_TRUE(make_folders(path + "/etc") && write_file(path + "/release", "") &&
              write_file(path + "/a", ""));
  ASSERT_EQ(::symlinkat("../release", root.get(), "etc/release"), 0);
  std::jthread renaming([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ::renameat(root.get(), "a", root.get(), "b");
      ::renameat(root.get(), "b", root.get(), "a");
    }
  });
  int failures = 0;
  for (int round = 0; round < 20'000; ++round) failures += open_in_root(root, "etc/release") ? 0 : 1;
  renaming = {};
  EXPECT_EQ(failures, 0);
  EXPECT_TRUE(remove_tree(path));
}

}  // namespace
}  // namespace sandboxd
