from simulated import regions, simulate_subject

from nilearn_glag import CohortTemplate, PermutedGraphicalLasso, plotting

template = CohortTemplate().fit(simulate_subject() for _ in range(12))
scan, long_retest = simulate_subject(session_count=2, volume_count=2000)

model = PermutedGraphicalLasso(template=template).fit([scan[:80]])
print(f"Weight of the template: {model.template_weight_:.2f}")

connectomes = {
    "80 volumes": model.shared_partial_correlation_,
    "80 volumes and the template": model.informed_partial_correlation_,
    "Retest of 2,000 volumes": PermutedGraphicalLasso().fit([long_retest]).shared_partial_correlation_,
}
plotting.plot_matrices(connectomes, regions["network"].to_list(), vmax=0.3, output_file="template.png")
