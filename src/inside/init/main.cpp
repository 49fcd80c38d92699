#include "inside/init/cell_maker.h"

// Started by the launcher as pid 1 of a realm:
//   init native|no-native MEMORY_MIB [PROGRAM...] -- INTERPRETER [ARGUMENT...]
//   init sandbox|any_user
//   init guest gvisor|kvm|tcg files|no-files, and then either of those
// The first is for read-only cells, and has the template's environment. With `files`, a guest may be given
// datasets or packages.
// The pid 1 of each cell is a fork of this process.
int main(int argc, char** argv) { return sandboxd::run_cell_maker({argv + 1, argv + argc}); }
