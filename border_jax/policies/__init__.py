"""What is done with a trained policy: loading, acting, scoring, filming and exporting."""
