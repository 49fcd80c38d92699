#pragma once

#include "contract/plan.h"

namespace sandboxd {

// The steps of resolve() for signatures, classification and approvals.

// Null for a job that has no signature and needs none.
Checked<const Keyring::Signer*> grant_signature(const Job& job, const ActivePolicy& policy,
                                                const Keyring& keys);
Checked<> apply_controls(Plan& plan);

// Nonces are kept until their deadlines, so a signed job's cannot be far off.
Checked<> check_deadline(const Plan& plan, Moment now);

}  // namespace sandboxd
