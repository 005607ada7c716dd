import pandas as pd
from simulated import couple_networks, regions, rng, simulate_subject

from nilearn_glag import fit_connectome_glm, plotting

design = pd.DataFrame({"group": ["control", "patient"] * 15, "age": rng.uniform(20, 60, 30)})
subjects = [couple_networks(simulate_subject()[0], 0.45 if group == "patient" else 0.3) for group in design["group"]]

result = fit_connectome_glm(subjects, design, "group + age", "group", regions=regions, n_permutations=499)
print(result.verdict[0])

plotting.plot_group_means(result, output_file="group_means.png")
plotting.plot_network_values(result, "Visual", "Somatomotor", output_file="network_values.png")
