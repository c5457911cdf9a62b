"""Sweeps that evaluate the evidence of each term's components at one dispersion node."""

from tsde.stats.dynb.evidence.hyperposterior import HyperparameterPosterior
from tsde.stats.dynb.evidence.laplace import (
    fit_laplace,
    integrate_difference_components,
    integrate_term,
    prepare_difference_priors,
)
from tsde.stats.dynb.model.system import (
    DIFFERENCE_TERM,
    EFFECTS_TERM,
    SHARED_TERM,
    TERM_COUNT,
    NewtonSystem,
    Workspace,
)
from tsde.stats.simd.compiler import jit_function
from tsde.stats.simd.discrete import argmax, softmax, take_element
from tsde.stats.simd.lanes import LaneArray, Lanes, splat
from tsde.stats.simd.linalg import copy_vector


@jit_function
def sweep_components(
    system: NewtonSystem,
    workspace: Workspace,
    hyperposterior: HyperparameterPosterior,
    block: int,
    node: int,
    hyperparameters: LaneArray,
    scratch_rows: LaneArray,
) -> None:
    """Fill `node` of `hyperposterior` from the likelihood's expansion in `workspace`.

    The components in `hyperparameters` are set to the most probable ones.
    """
    center = hyperposterior.expansion_centers[block, node]
    log_joint = hyperposterior.log_joint[block, node]
    effects_table = hyperposterior.effects_probabilities[block, node]
    shared_table = hyperposterior.shared_probabilities[block, node]
    copy_vector(hyperposterior.log_prior[DIFFERENCE_TERM][block], log_joint)
    prepare_difference_priors(system, workspace, center)

    for component in range(effects_table.shape[1]):
        integrate_term(system, workspace, EFFECTS_TERM, splat(component), center)
        integrate_term(system, workspace, SHARED_TERM, hyperparameters[SHARED_TERM], center)
        integrate_difference_components(system, workspace, effects_table[:, component])
    hyperparameters[EFFECTS_TERM] = _marginalize_components(
        effects_table, hyperposterior.log_prior[EFFECTS_TERM][block], log_joint, scratch_rows
    )

    integrate_term(system, workspace, EFFECTS_TERM, hyperparameters[EFFECTS_TERM], center)
    for component in range(shared_table.shape[1]):
        integrate_term(system, workspace, SHARED_TERM, splat(component), center)
        integrate_difference_components(system, workspace, shared_table[:, component])
    # Both sweeps include the evidence at their intersection: subtract it once.
    for difference in range(len(log_joint)):
        log_joint[difference] -= take_element(
            shared_table[difference], hyperparameters[SHARED_TERM]
        )
    hyperparameters[SHARED_TERM] = _marginalize_components(
        shared_table, hyperposterior.log_prior[SHARED_TERM][block], log_joint, scratch_rows
    )
    hyperparameters[DIFFERENCE_TERM] = argmax(log_joint)


@jit_function
def sweep_components_with_refits(
    system: NewtonSystem,
    workspace: Workspace,
    data: LaneArray,
    hyperposterior: HyperparameterPosterior,
    block: int,
    node: int,
    hyperparameters: LaneArray,
    scratch_coefficients: LaneArray,
    scratch_rows: LaneArray,
) -> None:
    """Fill `node` like `sweep_components`, but with one Laplace fit for each component.

    All three terms are treated as independent.
    """
    center = hyperposterior.expansion_centers[block, node]
    log_joint = hyperposterior.log_joint[block, node]
    log_marginal_ratio = splat(0.0)  # log(evidence summed over components / evidence at the mode)
    for term in range(TERM_COUNT):
        log_prior = hyperposterior.log_prior[term][block]
        weights = scratch_rows[0, : len(log_prior)]  # logs, until softmax normalizes them
        for component in range(len(weights)):
            hyperparameters[term] = splat(component)
            copy_vector(center, scratch_coefficients)
            log_evidence = fit_laplace(
                system, workspace, data, hyperparameters, scratch_coefficients
            )
            weights[component] = log_prior[component] + log_evidence
        hyperparameters[term] = argmax(weights)
        mode_log_evidence = fit_laplace(system, workspace, data, hyperparameters, center)
        if term == DIFFERENCE_TERM:
            for difference in range(len(log_joint)):
                log_joint[difference] = weights[difference] + log_marginal_ratio
        else:
            log_marginal_ratio += softmax(weights) - mode_log_evidence
            if term == EFFECTS_TERM:
                probabilities = hyperposterior.effects_probabilities
            else:
                probabilities = hyperposterior.shared_probabilities
            for difference in range(len(log_joint)):
                copy_vector(weights, probabilities[block, node, difference])


@jit_function
def _marginalize_components(
    table: LaneArray, log_prior: LaneArray, log_joint: LaneArray, scratch_rows: LaneArray
) -> Lanes:
    """Sum one term's components out into `log_joint`, and return the most probable component.

    `table` is (difference, component). It holds log evidences on entry, and on return the
    posterior probabilities of the components given the difference.
    """
    difference_probabilities = scratch_rows[0, : len(table)]
    component_probabilities = scratch_rows[1, : len(log_prior)]
    for difference in range(len(table)):
        for component in range(len(log_prior)):
            table[difference, component] += log_prior[component]
        log_joint[difference] += softmax(table[difference])
    copy_vector(log_joint, difference_probabilities)
    softmax(difference_probabilities)
    for component in range(len(log_prior)):
        probability = splat(0.0)
        for difference in range(len(table)):
            probability += difference_probabilities[difference] * table[difference, component]
        component_probabilities[component] = probability
    return argmax(component_probabilities)
