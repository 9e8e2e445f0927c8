_target_: gpt.GPT
layers: 2
width: 64
heads: 2
recent: 3 # tokens that a position starts with: its own and those before it; 1 is a usual GPT
