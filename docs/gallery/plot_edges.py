from simulated import regions, simulate_subject

from nilearn_glag import infer_edges, plotting

support = infer_edges(simulate_subject(session_count=2))
print(support.findings[0].text)
print(support.edges.nsmallest(3, "q_value").to_string(index=False, float_format="{:.2g}".format))

connectomes = {"All estimates": support.estimates, "Significant, q < 0.05": support.significant_estimates}
plotting.plot_matrices(connectomes, regions["network"], difference=False, vmax=0.4, output_file="edges.png")
