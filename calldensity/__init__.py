"""Call density from classifier scores and a little listening."""
