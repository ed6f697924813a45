import os

# Saved lanes would carry state from one test run to the next.
os.environ["COLONY_LANE_QUOTA"] = "0"
