//! The cases of `policy_clients` that take minutes in an emulated guest.

use super::policy_clients::{
    real_clients_get_only_what_the_rules_list, real_clients_get_the_same_behind_a_proxy,
};
use crate::harness::Case;

cases![
    real_clients_get_only_what_the_rules_list,
    real_clients_get_the_same_behind_a_proxy,
];
