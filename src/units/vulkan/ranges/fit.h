// A program for a range of sizes, fitted to one of them: the same shaders and addresses, with that size's
// extents and workgroups. See ir/ranges/family.h.
#pragma once

#include "units/vulkan/program.h"

uint64_t fit_table_bytes(const plan *p);
// For a program whose dispatches have been added. Puts the largest size's table in its sizes, from `offset`
// on, and fits the dispatches to that. Needs an arena guard.
void fit_to_largest(vulkan_program *program, uint64_t offset);
// As it is linked: keeps device memory for the tables of other sizes, if its kernels read them. Needs an
// arena guard.
tn_status fit_reserve(vulkan_program *program);

// Compiles, submits and waits for nothing, and takes no device memory unless very many sizes are in use.
// `fitted` starts as zeros, and is destroyed like any program, before `largest` is. Needs an arena guard.
tn_status vulkan_program_fit(const vulkan_program *largest, const void *table, vulkan_program *fitted);
void fit_release(vulkan_program *fitted);
