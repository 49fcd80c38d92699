#pragma once

#include "audit/writing/audit_log.h"
#include "supervisor/api/method.h"
#include "supervisor/store/snapshots.h"

namespace sandboxd {

// What a writable cell can start from: the methods snapshot.* and image.list.
class SnapshotApi {
 public:
  SnapshotApi(const Catalog& catalog, Snapshots& snapshots, AuditLog& audit)
      : catalog_(catalog), snapshots_(snapshots), audit_(audit) {}

  std::vector<Method> methods();

 private:
  Checked<> list_images(const Asked& asked) const;
  Checked<> list(const Asked& asked) const;
  Checked<> name(const Asked& asked);
  Checked<> remove(const Asked& asked);
  // Records it, and gives what answers the call once the change is on the disk.
  Checked<Snapshots::Done> begin_change(const Asked& asked, const char* type, Json facts) const;

  const Catalog& catalog_;
  Snapshots& snapshots_;
  AuditLog& audit_;
};

}  // namespace sandboxd
