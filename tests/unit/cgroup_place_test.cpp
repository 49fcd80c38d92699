#include "confine/cgroup_place.h"

#include <gtest/gtest.h>

namespace sandboxd {
namespace {

TEST(CgroupPlaces, OnePlaceServesAllOnV2) {
  const auto places = find_cgroup_places("0::/system.slice/sandboxd.service\n",
                                         "30 20 0:26 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n");
  ASSERT_TRUE(places);
  for (const CgroupPlace& place : {places->unified, places->memory, places->pids, places->cpu}) {
    EXPECT_EQ(place.folder, "/sys/fs/cgroup/system.slice/sandboxd.service");
    EXPECT_TRUE(place.unified);
  }
}

TEST(CgroupPlaces, EachControllerHasItsOwnOnAHybridHost) {
  const auto places = find_cgroup_places("4:cpuset:/x\n3:cpu,cpuacct:/a\n2:memory:/box/b\n1:pids:/c\n0::/d\n",
                                         "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw\n"
                                         "2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                                         "3 0 0:3 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
                                         "4 0 0:4 /box /cg/memory rw - cgroup cgroup rw,memory\n"
                                         "5 0 0:5 / /cg/pids rw - cgroup cgroup rw,pids\n");
  ASSERT_TRUE(places);
  EXPECT_EQ(places->unified.folder, "/cg/unified/d");
  EXPECT_EQ(places->cpu.folder, "/cg/cpu/a");
  EXPECT_EQ(places->memory.folder, "/cg/memory/b");
  EXPECT_FALSE(places->pids.unified);
}

TEST(CgroupPlaces, ADaemonsLeafStandsForTheCgroupThatItCameFrom) {
  const auto folder_of = [](const std::string& path) {
    return find_cgroup_places("0::" + path, "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw\n").value().memory.folder;
  };
  EXPECT_EQ(folder_of("/sandboxd-1-23/daemon"), "/cg");
  EXPECT_EQ(folder_of("/pods/one/sandboxd-1-23/daemon"), "/cg/pods/one");
  EXPECT_EQ(folder_of("/pods/one/daemon"), "/cg/pods/one/daemon");
  EXPECT_EQ(folder_of("/sandboxd-1-23/cell-4"), "/cg/sandboxd-1-23/cell-4");
}

TEST(CgroupPlaces, AHostWithoutV2IsRefused) {
  EXPECT_FALSE(find_cgroup_places("1:memory:/\n", "4 0 0:4 / /cg/memory rw - cgroup cgroup rw,memory\n"));
}

}  // namespace
}  // namespace sandboxd
